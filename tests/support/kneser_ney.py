"""A reference implementation of interpolated modified Kneser-Ney that shares no code with the product."""

from collections import Counter, defaultdict

START, END = ("start",), None


def _estimate_discounts(rows):
    """Return the discounts for counts of 0, 1, 2, and 3 or more."""
    frequencies = Counter(count for row in rows.values() for count in row.values())
    if all(frequencies[count] for count in (1, 2, 3)):
        y = frequencies[1] / (frequencies[1] + 2 * frequencies[2])
        estimates = [
            count - (count + 1) * y * frequencies[count + 1] / frequencies[count] for count in (1, 2, 3)
        ]
        if all(0 < discount < count for count, discount in enumerate(estimates, 1)):
            return [0, *estimates]
    return [0, 0.5, 1, 1.5]


class KneserNey:
    def __init__(self, order, ngrams):
        """Count ``ngrams``, each a word preceded by up to ``order - 1`` words of context."""
        self._order, self._rows = order, [defaultdict(Counter) for _ in range(order)]
        for *context, word in ngrams:
            self._rows[len(context)][tuple(context)][word] += 1
        for depth in range(order - 1, 0, -1):
            for context, row in self._rows[depth].items():
                self._rows[depth - 1][context[1:]].update(row.keys())
        self._discounts = [_estimate_discounts(rows) for rows in self._rows]

    @classmethod
    def from_sentences(cls, order, sentences):
        padded = ([START, *sentence, END] for sentence in sentences)
        ngrams = [
            tokens[max(0, stop - order) : stop] for tokens in padded for stop in range(2, len(tokens) + 1)
        ]
        return cls(order, ngrams)

    def compute_probability(self, context, word):
        probability = 1 / (len(self._rows[0][()]) + 1)
        for depth in range(min(self._order, len(context) + 1)):
            if row := self._rows[depth].get(tuple(context[len(context) - depth :])):
                discounts = self._discounts[depth]
                backoff_mass = sum(discounts[min(count, 3)] for count in row.values())
                discounted_count = row[word] - discounts[min(row[word], 3)]
                probability = (discounted_count + backoff_mass * probability) / row.total()
        return probability
