"""Draw the README's chart from the stored comparisons."""

import matplotlib.pyplot as plt

from benchmarks import results

_CORPUS_NAME = "UN debates"


def draw_chart():
    ratios_by_label = {
        f"{job}\nagainst {peer}".replace("`", ""): ratios[_CORPUS_NAME]
        for (job, peer), ratios in reversed(results.read_peer_ratios().items())
        if _CORPUS_NAME in ratios
    }
    if not ratios_by_label:
        return
    labels, ratio_texts = list(ratios_by_label), list(ratios_by_label.values())
    ratios = [float(text.removesuffix("×").replace(",", "")) for text in ratio_texts]

    with plt.rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure, axes = plt.subplots(figsize=(8.5, 0.42 * len(labels) + 0.9), layout="constrained")
        axes.barh(labels, [ratio - 1 for ratio in ratios], 0.6, left=1, color="#3465c8")
        for label, ratio, text in zip(labels, ratios, ratio_texts, strict=True):
            axes.text(1.05 * max(ratio, 1), label, text, verticalalignment="center")
        x_limits = min(1, *ratios) / 1.1, 1.6 * max(ratios)
        axes.set(xscale="log", xlim=x_limits, title=f"{_CORPUS_NAME}: times better")
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(results.SUMMARY_PAGE.with_name("speed.svg"), metadata={"Date": None})
