"""The numbers that the Bayesian learner does not learn.

Evidence is in nats. Variances are in squared logits, or as a share of the rewards' variance.
"""

# Which effects are in the model
ENTRY_EVIDENCE = 2.0  # that an effect needs to come in
FACTOR_EVIDENCE = 3.0  # that a factor needs once the fit has settled
FACTOR_SHORTFALL = 10.0  # that it may have until then
LEAST_USE = 0.2  # effective parameters, under which an effect leaves
MOST_VARIANCE = 100.0
WIDEST_UNSEEN = 0.3  # the variance of a core effect on which the rows say nothing
CORE_PRIOR = 0.4  # the log prior density of a core effect's log deviation rises at this slope
FIRST_KEYS = 40  # the mean starts with every effect that has no more
DEPARTURE_KEYS = 32  # in which each task may depart from its code, in one part
PARTNER_COLUMNS = 8  # the nearest, with which a column may interact
LEAST_LINKS = 60  # between two states, to judge whether columns mean anything
N_SHUFFLES, SHUFFLE_DEVIATIONS = 24, 5.0  # by which one must stand out from shuffled ones

# The fit
TOLERANCE = 0.05  # the objective's gain in a sweep, for each task and for each 400 visits
TASK_TOLERANCE = 0.5  # the gain in a Newton step of one task's latents
FALSE_MODE_ODD = 1.5  # odd contexts, from which the latents are sought from a second start too
LONGEST_STEP = 3.0  # of a task's latents, in prior standard deviations
MOST_SWEEPS = 200
SEARCHES = (0, 1, 2, 3, 5, 7, 9, 12, 15, 20, 25, 30, 40)  # sweeps in which effects may come in
SEEDINGS = (3, 9)  # likewise, factors
DEPARTURES_FROM = 7
TRIAL = 5  # sweeps before a new factor may be dropped
LEAST_VARIATION = 0.02  # the weight of tasks' own rows in a part, for factors to be sought in it
SEED_VARIANCE = 0.3  # of a guessed code, so that its loadings do not fit its noise
SEED_CLAIM = 5.0  # by which the tasks' own variance is cut for two sweeps, to let new factors grow
SEED_KEYS = 12  # of the effects from which factors are guessed
DENSE_KEYS = 200  # solved for jointly; larger effects take conjugate gradients
LARGE_KEYS = 10_000  # past which an effect needs three slots for each key
MOST_ENTRIES = 10_000_000  # of (task, context, option) in one part; past it, visits are thinned

# A task's own deviations from its latents' prediction
ODD_STRENGTH = 1.0  # of the Dirichlet in a context where a task is unlike the others
FIRST_STRENGTH, LEAST_STRENGTH = 30.0, 1e-3  # of the Dirichlet about its prediction
LEAST_ODD_SHARE = 1e-3
LEAST_NOISE = 1e-4
POOLED_NOISE = 10.0  # rows that all actions' noise counts as, beside an action's own
LARGE_SCALE = 2.0  # times the usual spread of rewards, past which a task's rows weigh less

# Extreme rewards
EXTREME = 20.0  # times the usual spread
GAP = 3.0  # the ratio of neighbouring sizes that parts extremes from the bulk, and from each other
HUGE = 3000.0  # past which even a sure reward is counted apart
ACTION_EVIDENCE = 1.5, 3.0  # that losses and gains need to be tied to an action
KEY_EVIDENCE = 6.0  # to any other key

# Which outcomes a model has
PROPOSAL_SHARE = 0.05  # of the levels, from which a step must be seen to be possible from all
MOST_PROPOSALS, SMALL_COLUMN = 32, 128  # the limit is for columns with more levels
NEGLIGIBLE = 0.01  # of an even share, under which a step of a kind never seen is dropped
LEAST_CHANCE = 1e-4  # of a successor that no task has reached; rarer ones are sampled
MOST_SUCCESSORS, SUCCESSORS_A_STEP = 200_000, 20  # likewise: in all, and for each step seen

# Uncertainty and plans
N_ERRORS = 32, 8  # draws from the posterior of the shared weights; the second for large models
ERROR_SCALE = 1.2  # of those and of the latents, since they take the variances as known
MODIFIERS = 0.05, 0.3  # their least standard deviation in those, for rewards and for logits
NEW_ACTION_ROWS = 5.0  # with which an action's rewards are uncertain by half of all rewards' spread
USUAL_ODDS = 2.0  # that the practice's usual action is the better of two, before the outcomes
CAUTIONS = (
    0.0,
    0.5,
    1.0,
    2.0,
    4.0,
)  # standard errors of advantage taken from candidate plans' rewards
POOLED_STARTS = 2.0  # episodes that all tasks' starts count as, beside a task's own
MOST_GAMMA, MOST_GAMMA_TO_PLAN = 1 - 1e-9, 1 - 1e-6  # the first keeps the number of steps finite
DENSE_STATES = 200  # up to which a policy's equations are solved by LU
LEAST_NOVELTY = 0.1  # prior rows with uniform successors, in a model drawn for exploring

# The most that the tasks may grow by before a new fit: for the task that is being learned, which
# may be read after every update, and for the others
ONLINE_GROWTH, SETTLED_GROWTH = 1.0, 1 / 16
FIRST_TASKS = 34  # each of which brings a new fit
FEW_TASKS = 8  # under which a change in one does too

# Changes
CHANGE_EVIDENCE = 4.0  # that a split needs in a short log
CHANGE_VARIANCES = 0.1, 1.0  # of a change that pairs share, as a share of a step's own variance
N_SCORES = 8  # principal components of the scores that are tested
SHOCK_LENGTH = 4.0  # by which the excess variance between neighbouring periods is multiplied
LEAST_SPREAD = 0.03  # of a pair's rewards, as a share of that between pairs
MOST_PERIODS, KEPT_PERIODS = 56, 24  # of a task: at the first number they are merged to the second
OLD_PERIODS = 10  # of those, that are tested again only once the rows have grown by a quarter
SETTLED_PERIODS = 12  # after a change, from which it is no longer moved or withdrawn
MOST_REGIMES = 8  # of a task's past, that teach the basis apart

# Features
MISLEADING_FEATURES = 3.0  # the evidence against a task's features, at which they are set aside
FEATURE_EVIDENCE = 2.0  # that an effect needs, besides the log of the number of candidates
FEATURE_VARIANCES = 0.003, 0.03, 0.3  # of a candidate's weights
MOST_DIRECTIONS = 24  # of the latents, that features may predict
MOST_FEATURES = 1000
MOST_LEVELS = 100  # of a label; rarer ones count as missing
FEW_NUMBERS = 12  # distinct values, up to which numbers may also be codes for labels
MOST_REGRESSED = 2000  # tasks; past it they are thinned
