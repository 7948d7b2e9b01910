"""Paper figures. Each takes scores, or the small table saved beside it, and returns its axes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "curves": ["data_size", "learning_curve", "progress", "success_vs_bleu", "sweep"],
        "failures": ["causes", "findings"],
        "measures": ["agreement", "credit", "methods", "probes"],
        "rewards": "by_kind by_position heatmap system_ranking total_vs_metric turn_rewards weights".split(),
        "markup": ["to_latex"],
        "style": ["save"],
        "transcripts": ["transcript"],
    },
)
