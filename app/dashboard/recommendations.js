// Recommend items for the URL's `user` or for its list of `item`, with suggestions for the text `q`.

import { createBarRow, createCard, createChip, createNote, h } from "./dom.js";
import { formatNumber, formatToken } from "./format.js";
import { createQueryBox } from "./query_box.js";
import { createResults, renderUnknownTerms } from "./results.js";
import { getRoute, navigate } from "./route.js";

const MAX_SUGGESTIONS = 4;

const getItems = () => getRoute().parameters.getAll("item");
const renderSymbol = (symbol) => h("bdi", {}, formatToken(symbol));
const selectUser = (user) => navigate({ user, item: [], q: "" });
const selectItems = (items) => navigate({ user: "", item: [...new Set(items)], q: "" });
const addItem = (item) => selectItems([...getItems(), item]);
const removeItem = (item) => navigate({ item: getItems().filter((other) => other !== item) });

async function fetchSuggestions(client, prefix) {
  const [users, items] = await Promise.all(
    ["left", "right"].map(async (side) => {
      const route = `symbols?${new URLSearchParams({ side, prefix, limit: MAX_SUGGESTIONS })}`;
      return (await client.fetchJson(route)).symbols.map(({ symbol }) => symbol);
    }),
  );
  return { users, items };
}

/** Return the query for `/recommend`. A `text` that is a whole symbol counts as selected. */
function buildQuery(parameters, text, { users, items }) {
  const [user, selectedItems] = [parameters.get("user"), parameters.getAll("item")];
  const [isUser, isItem] = [users.includes(text), items.includes(text)];
  if (isUser && !(isItem && selectedItems.length)) return { user: text };
  const isUnknown = text && !users.length && !items.length;
  if (isItem || isUnknown) return { items: [...new Set([...selectedItems, text])] };
  return user ? { user } : { items: selectedItems };
}

function describeResult({ user, items }, isPersonalized) {
  if (isPersonalized) {
    const symbols = (items ?? [user]).map((symbol) => formatToken(symbol)).join(", ");
    return h("h3", {}, user ? "For the user " : "To go with ", h("bdi", {}, symbols));
  }
  const reason = user || items.length ? " because nothing is known to go with this choice" : null;
  return h("h3", {}, "Popular items", h("small", {}, reason));
}

export function createRecommendationPanel(client) {
  /** The activated control is about to be removed, so the focus moves to the text box. */
  const createAction = (action, argument) => () => {
    action(argument);
    box.input.focus();
  };

  function renderChips(label, symbols, action, suffix = null) {
    const chips = symbols.map((symbol) =>
      createChip(`${label} ${symbol}`, createAction(action, symbol), renderSymbol(symbol), suffix?.()),
    );
    const attributes = { class: "chips", role: "group", "aria-label": label };
    return chips.length ? h("div", attributes, h("small", {}, label), chips) : null;
  }

  /** Choosing one of `items` adds it to the known items of the query. */
  function renderItems({ items, unknown_terms: unknownTerms }, query) {
    const knownItems = (query.items ?? []).filter((item) => !unknownTerms.includes(item));
    const rows = items.map(({ item, score }) => {
      const click = createAction(selectItems, [...knownItems, item]);
      const attributes = { class: "link", "data-key": item, click };
      const button = h("button", attributes, renderSymbol(item));
      return createBarRow(button, formatNumber(score), score / items[0].score);
    });
    return rows.length ? h("ol", { class: "bars candidates" }, rows) : createNote("No other item is known.");
  }

  async function runQuery(parameters) {
    const text = parameters.get("q") ?? "";
    const [users, items] = [parameters.getAll("user"), parameters.getAll("item")];
    const needsSuggestions = text || !(users.length || items.length);
    const suggestions = needsSuggestions ? await fetchSuggestions(client, text) : { users: [], items: [] };
    const query = buildQuery(parameters, text, suggestions);
    const response = await client.fetchJson("recommend", query);
    const renderRemoveIcon = () => h("span", { role: "img", "aria-label": "remove" }, " ×");
    return [
      renderChips("Selected user", users, () => selectUser(""), renderRemoveIcon),
      renderChips("Selected items", items, removeItem, renderRemoveIcon),
      renderChips("Users", suggestions.users, selectUser),
      renderChips("Items", suggestions.items, addItem),
      renderUnknownTerms(response.unknown_terms),
      describeResult(query, response.personalized),
      renderItems(response, query),
    ];
  }

  /** Select the symbol in the text box if it is a whole one, or else its first suggestion. */
  async function selectTypedSymbol() {
    const text = box.input.value;
    // The results report a failure of the same request.
    const suggestions = await fetchSuggestions(client, text).catch(() => null);
    if (!suggestions || text !== box.input.value) return;
    const symbols = [...suggestions.users, ...suggestions.items];
    if (!symbols.length) return;
    const query = buildQuery(getRoute().parameters, symbols.includes(text) ? text : symbols[0], suggestions);
    if (query.user) selectUser(query.user);
    else selectItems(query.items);
  }

  const box = createQueryBox({ label: "Recommend", placeholder: "A user or an item" }, client.signal);
  box.input.addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Enter" && !isComposing && box.input.value) selectTypedSymbol();
  });
  const { element, refresh } = createResults(["q", "user", "item"], runQuery, client.signal);
  const caption = "for a user, or to go with items";
  return { element: createCard("Recommend", caption, box.input, element), refresh };
}
