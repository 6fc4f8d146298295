"""Repeated backups of changing values, which skip the actions that cannot win."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy

from fastelrl._kernels.planning.bellman cimport (
    Model,
    Progress,
    Rows,
    actions,
    argmax,
    centre,
    doubles,
    judge,
    listen,
    q_value,
    spread_value,
    tied_above,
    vector,
)
from fastelrl._kernels.simd cimport wide_void

cnp.import_array()


cdef struct State:
    double* v
    double* Tv
    double* previous  # v at the last backup
    Py_ssize_t* policy
    Py_ssize_t n_changed
    # No action value has risen by more than gamma times the largest rise in v. So with `drift`
    # the sum of those, ceiling[row] + drift bounds the row's value without reading the row.
    double* ceiling
    double drift
    double margin  # for the rounding in that sum


cdef class Iterate:
    """Values on their way to the optimum. Change `values` in place, then call `back_up`."""

    cdef Model model
    cdef State state
    cdef Progress progress
    cdef double tol, goal
    cdef cnp.ndarray previous, ceiling
    cdef readonly cnp.ndarray values, backed_up, policy
    cdef readonly Py_ssize_t n_backups

    def __cinit__(self, Model model, values, double tol, double goal):
        cdef Py_ssize_t n = model.rows.n_states
        self.model, self.tol, self.goal = model, tol, goal
        self.values = np.zeros(n) if values is None else np.array(values, np.float64)
        self.backed_up, self.policy = vector(n, cnp.NPY_DOUBLE), vector(n, cnp.NPY_INTP)
        self.previous = np.zeros(n)
        self.ceiling = vector(n * model.rows.n_actions, cnp.NPY_DOUBLE)
        self.state = State(
            doubles(self.values), doubles(self.backed_up), doubles(self.previous),
            actions(self.policy), n, doubles(self.ceiling), 0, 0,
        )
        self.progress.residual = INFINITY
        with nogil:
            back_up_zeros(&model.rows, &self.state)
        if values is None:
            self.judge()
        else:
            self.back_up()

    @property
    def done(self):
        return self.progress.done

    @property
    def bound(self):
        return self.progress.bound

    @property
    def residual(self):
        return self.progress.residual

    @property
    def noise(self):
        return self.progress.noise

    @property
    def shift(self):
        return self.progress.shift

    @property
    def n_changed(self):
        """In how many states the last backup changed the action."""
        return self.state.n_changed

    cdef void judge(self) noexcept nogil:
        judge(&self.model.rows, self.state.v, self.state.Tv, self.tol, self.goal, &self.progress)
        self.n_backups += 1

    def back_up(self):
        with nogil:
            back_up(&self.model.rows, &self.state)
            self.judge()

    def repeat(self, Py_ssize_t max_backups):
        """Value iteration, until it is done or rounding has stopped the residual from falling."""
        cdef const Rows* m = &self.model.rows
        cdef double best = INFINITY, unheard = 0
        cdef Py_ssize_t best_at = 0
        with nogil:
            while not self.progress.done and self.n_backups < max_backups:
                memcpy(self.state.v, self.state.Tv, m.n_states * sizeof(double))
                back_up(m, &self.state)
                self.judge()
                if self.progress.residual < best:
                    best, best_at = self.progress.residual, self.n_backups
                elif self.n_backups > 100 + 1.1 * best_at:
                    self.progress.done = True
                listen(&unheard, m.n_entries + 4 * m.n_states * m.n_actions)

    def finish(self):
        """The estimate of the optimal values, and a policy in which the lowest action wins ties."""
        with nogil:
            break_ties(&self.model.rows, &self.state, self.progress.cancelling)
        return self.backed_up + self.progress.shift, self.policy


cdef void back_up_zeros(const Rows* m, State* state) noexcept nogil:
    cdef Py_ssize_t s
    memcpy(state.ceiling, m.rewards, m.n_states * m.n_actions * sizeof(double))
    for s in range(m.n_states):
        state.policy[s] = argmax(m.rewards + s * m.n_actions, m.n_actions)
        state.Tv[s] = m.rewards[s * m.n_actions + state.policy[s]]


cdef inline void follow_values(const Rows* m, State* state) noexcept nogil:
    cdef double rise = -INFINITY if m.continuing else 0, size = 0
    cdef Py_ssize_t s
    for s in range(m.n_states):
        rise = max(rise, state.v[s] - state.previous[s])
        size = max(size, fabs(state.v[s]))
        state.previous[s] = state.v[s]
    state.drift += m.contraction * rise
    state.margin += 32 * m.rounding * (fabs(state.drift) + fabs(rise) + size)


cdef wide_void back_up(const Rows* rows, State* state) noexcept nogil:
    cdef Rows m = rows[0]
    centre(&m, state.v)
    follow_values(&m, state)
    cdef const double* v = state.v
    cdef double* ceiling
    cdef double mean = spread_value(&m, v), drift = state.drift, best, q, held_q, to_beat
    cdef double reach = drift + state.margin
    cdef Py_ssize_t s, action, held, chosen, first, n_changed = 0
    for s in range(m.n_states):
        first = s * m.n_actions
        ceiling = state.ceiling + first
        chosen = held = state.policy[s]
        best = held_q = q_value(&m, first + held, v, mean)
        to_beat = best - reach - m.rounding * fabs(best)
        ceiling[held] = -INFINITY
        for action in range(m.n_actions):
            if ceiling[action] > to_beat:
                q = q_value(&m, first + action, v, mean)
                ceiling[action] = q - drift
                chosen = action if q > best else chosen
                best = max(best, q)
        ceiling[held] = held_q - drift
        state.Tv[s], state.policy[s] = best, chosen
        n_changed += chosen != held
    state.n_changed = n_changed


cdef wide_void break_ties(const Rows* m, State* state, double cancelled) noexcept nogil:
    cdef double enough, mean = spread_value(m, state.v), reach = state.drift + state.margin
    cdef Py_ssize_t s, action, first
    for s in range(m.n_states):
        first = s * m.n_actions
        enough = tied_above(m, first + state.policy[s], state.Tv[s], cancelled)
        for action in range(m.n_actions):
            if (
                (state.ceiling[first + action] + reach >= enough) & (action < state.policy[s])
                and q_value(m, first + action, state.v, mean) >= enough
            ):
                state.policy[s] = action
