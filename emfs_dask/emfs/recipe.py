"""The settings of an EMFS fit after validation, and its constants, each with its reason."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from emfs_dask.model.base import Kernel
from emfs_dask.solvers.boosting import Booster
from emfs_dask.solvers.self_training import Annealing
from emfs_dask.solvers.trees import Forest

_DEFAULT_FEATURES = 1600


@dataclass(frozen=True)
class Constants:
    # Scaling
    wild_ranges: float = 3.0
    """A value this many ranges beyond its column's range is an error, and is clipped."""
    small_domain: float = 0.05
    """A domain with less than this share of the rows could pass for outliers, so is spared."""
    heavy_kurtosis: float = 10.0
    """Above it a column has heavy tails. A normal one has 3, and an exponential one 9."""
    tail_deviations: float = 3.0
    """Where heavy tails are cut, so that one burst of a word does not dominate its row."""
    code_values: int = 5
    """A column with no more values is a flag or a code. Those do not drift, so are not aligned."""

    # The maps
    n_axes: int = 128
    """More columns are projected, which holds the quadratic map to about 8,500 features."""
    whitening: float = 0.2
    """The strongest axes often show lighting or gain. Full whitening (0.5) would amplify noise."""
    coef0: float = 0.15
    """Of the polynomial kernel on unit rows. It leaves most of the weight to the products."""
    forest: Forest = field(default_factory=Forest)
    booster: Booster = field(default_factory=Booster)
    spared_share: float = 0.05
    """Of the rows. If validation has held out more, the boosted trees grow again with them."""
    curvature_rows: int = 15_000
    newton_iterations: int = 4
    """For the leaves' Newton step: the rows for its curvature, and its conjugate gradients."""
    leaf_damping: float = 0.2
    """Of all rows' curvature, added to each leaf's. Narrow leaves then stay nearly as they were
    grown: what is rare in the source may be common in a target, where a close fit does harm."""

    # Selection
    distance_weight: float = 0.25
    """Of a feature's share of the distance between the domains, against its share of the fit."""
    marginal_distance: bool = True
    conditional_distance: bool = True
    """The paper's two terms."""
    rule_distances: bool = False
    """They do not help rules, and would cost a sum for each class of each domain."""
    penalty_rows: int = 10_000
    """Past this many rows the penalty grows with them, which keeps the problem well conditioned."""
    rule_penalty: float = 0.2
    """Of the monomials' penalty. A row meets hundreds of rules, so is far longer than 1."""
    rules_per_row: int = 3
    """A small source stops at this many. Further ones could only repeat what these say."""
    least_progress: float = 1e-4
    """The rounds end when one lowers the objective by less than this share."""
    least_gain: float = 0.01
    """By default they also end when one lowers the validation loss by less than this share."""
    spare_features: float = 1.1
    """A working set's size over the selection's. Its sums cost the square of it."""

    # A large source
    larger_sample: int = 6
    """In samples: the source rows that grow trees, propose rules and take the logistic steps."""
    growth: float = 0.25
    """Rules and logistic steps grow as this power of the rows. Solving for rules costs the cube."""
    most_growth: float = 2.5
    rule_rounds: int = 5
    """Each solves for thousands of rules, so they are few."""
    rule_narrowness: float = 0.5
    """The power of the variance that divides a rule's fit. At 1, narrow rules that repeat each
    other fill such large rounds."""
    logistic_steps: int = 6
    logistic_tie: float = 1e-3
    """The cost of moving the logits from those of least squares, by a mean square of 1."""

    # Validation
    n_folds: int = 5
    """A fit on four fifths of the rows wants nearly the same penalty as one on all."""
    enough_held_out: int = 300
    """Rows on which two models can be compared. A small source takes folds until it has them."""
    penalty_step: float = 6.0
    penalty_raises: int = 2
    """Noisy labels may raise the penalty by this many steps. The error is flat within one."""
    penalty_cuts: tuple[tuple[str, int], ...] = (("kernel", 4), ("linear", 9), ("rules", 1))
    """A regression may lower it too. Spectra are nearly noiseless, and their signal is faint."""
    clear_lead: float = 2.0
    """The standard errors of a clear difference, as by which the kernel must beat the trees."""
    trial_trees: int = 8
    hopeless: float = 2.5
    """If that many trees err this many times as often as the kernel, more would not catch up."""
    learner_priors: tuple[tuple[str, float], ...] = (("linear", 0.6), ("boosted", 1.8))
    """Of a classifier's base learners that validate equally well, where the kernel's is 1."""
    least_learner: float = 0.04
    """A base learner with less of the weight would only slow the predictions down."""
    transfer_error: float = 0.1
    """Added to held-out error rates before they are compared. A new domain adds errors of its own,
    beside which a lead of 1% on the source says little."""
    least_error: float = 0.02
    """Of coded labels. A held-out error counts as at least this, since a tinier one is chance."""

    # Adapting a classifier
    least_centred_rows: int = 5
    """The mean of fewer rows is mostly those rows' own signal."""
    least_target_rows: int = 30
    """Fewer rows give no usable spread, and no neighbours to self-train with."""
    sure_shift: float = 3.0
    """The standard errors at which the domains count as different."""
    most_stretch: float = 3.0
    """Of a column whose spread is matched. A larger ratio is rarely a gain."""
    separation: tuple[float, float] = (0.4, 0.7)
    """Self-training fades in as the model avoids this share of the majority guess's errors."""
    least_trust: float = 0.1
    """Below it, self-training would change too little to be worth its time."""
    prior_matching: tuple[float, ...] = (1.0, 0.4)
    """How hard self-training holds to the class priors. Neither is always right, so both run."""
    least_source_rows: int = 2000
    """In self-training the source counts as many rows as the target has, but at least these."""
    self_training_penalty: float = 0.5
    """Of the source's penalty. The model must now follow the clusters of two domains."""
    better_fit: float = 1.5
    """How many times smaller a further assumption must make the MMD, to be made."""
    least_skew: float = 0.1
    """Class priors nearer the source's than this are within the error of their estimate."""
    under_label_shift: float = 0.25
    """Of an alignment's vote, if it rests on estimated class priors, whose error it inherits."""
    far_better_fit: float = 10.0
    """Past this the unaligned target loses its vote. Pure offsets give more, most shifts less."""
    least_weight: float = 0.005
    """A candidate with less of the vote would only widen the model."""
    neighbour_gain: tuple[float, float] = (0.2, 0.45)
    """A run fades in as this many more neighbours agree for each label that it changes."""
    neighbour_gain_with_priors: tuple[float, float] = (0.0, 0.1)
    """Likewise if the class priors are known. Moving a whole cluster is then seldom wrong."""
    few_changes: float = 0.01
    """Added to the share of changed labels, so that erasing a rare class earns no credit."""
    least_agreement: tuple[float, float] = (0.7, 0.85)
    """Of the views with the model, below which the fit warns; and the same if a class vanished."""
    foreign_distance: float = 1.3
    """A target of noise lies at least this many times as far from the source as its own rows."""
    foreign_credit: float = 0.25
    """The share of its confidence that such a target keeps."""
    annealing: Annealing = field(default_factory=Annealing)

    # Labelled rows of a target
    shrinkages: tuple[float, ...] = (1.0, 0.6, 0.2)
    """Of a model's estimates about their mean. A shift may leave it right only in part."""
    correction_sizes: tuple[float, ...] = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
    """Variances of the correction, where the labels have about 1. The labels choose among them."""
    noise_multiples: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
    """Of the source's held-out squared error. A target may be cleaner, or some answers wrong."""
    intercept_share: float = 0.3
    """Of the correction's variance, in addition, for a move of all rows alike."""
    usual_odds: float = 1.5
    """The log odds for each thing that the fit would assume without labels."""
    least_credibility: float = 0.3
    """If answers are less likely than this to stand for the target, they count as selected."""
    clean_clusters: float = 0.85
    """The `separation` from which one wrong prediction speaks for all the rows around it."""
    controls_fit: float = 2.0
    """How many times smaller the MMD must be for known controls to set the target's offset."""
    held_rows: int = 300
    """Of the target, that keep their estimates while selected answers correct their own."""
    local_noise: float = 0.1
    """Added to the held-out squared error there, since a held row's estimate is not exact."""

    # Corrected rows
    false_corrections: float = 0.05
    """The share of the corrected columns that may not have shifted."""
    lost_agreement: tuple[float, float] = (0.002, 0.03)
    """The share of the rows on which a correction may make the source's model differ from the
    adapted one. More is allowed if the rows then pass for the source's, as that errs too."""
    least_removed: float = 0.1
    """Of a column's shift. If a regression's guard removes less, the column stays as it is."""

    # Later targets
    odd_columns: float = 0.05
    """If more of a target's columns outgrow their scale, the scales are learnt again."""
    least_coverage: float = 0.9
    """Of what the axes keep of the source's variance. If they keep less of a target's, likewise."""

    # Adapting a regressor
    false_alarms: float = 1e-3
    """How often an unshifted domain may be taken for a shifted one."""
    reshaping: float = 0.1
    """A prior: how far a real change of one deviation moves a column's skewness and kurtosis."""
    usual_gain: float = 0.3
    """A prior: the deviation of an instrument's log gain, where a population's is 1."""
    harmless_bias: float = 1 / 3
    """Of the held-out RMSE, to which it adds 5%. A doubtful move of more gets a warning."""


@dataclass(frozen=True)
class Recipe:
    paper: bool
    """The published algorithm: no centring, raw score weights, and no self-training."""
    kernel: Kernel | None
    """None if the rules are the only map."""
    scale: str
    basis: str
    features_per_round: int
    max_rounds: int
    regularization: float | None
    """Of the main base learner. None: set from the Gram matrix in each round, then validated."""
    seed: int
    shortlist: bool = False
    """Score a wide quadratic map through a low-rank estimate, and only its best exactly."""
    few_passes: bool = False
    """Whether the plan may choose a quicker path than two passes a round."""
    rules: bool = False
    """Whether there is a map of rules."""
    auto: bool = False
    """Whether the fit chooses its base learners, and validation how large each of them grows."""
    has_later_target: bool = False
    """Whether a target will be adapted to, although the table has none."""
    constants: Constants = field(default_factory=Constants)

    @property
    def most_features(self) -> int:
        """That the rounds select from one map."""
        return self.features_per_round * self.max_rounds

    @property
    def working_set_size(self) -> int:
        """The rounds need a few more to choose from."""
        return math.ceil(self.constants.spare_features * self.most_features)

    @property
    def grows(self) -> bool:
        """Whether a large source may get a larger model. Not if the user asked for a small one."""
        return self.auto and self.few_passes and self.most_features >= _DEFAULT_FEATURES

    @property
    def most_leaves(self) -> float:
        """Of the boosted trees. Only a user who asks for a small model limits them."""
        return math.inf if self.most_features >= _DEFAULT_FEATURES else self.most_features

    def boosts(self, n_outputs: int) -> bool:
        """Whether boosted trees take the place of the forest's rules."""
        return self.auto and n_outputs <= self.constants.booster.most_outputs
