"""Repeated backups of changing values, which skip the actions that cannot win."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from fastelrl._kernels.planning.bellman cimport (
    Extent,
    Model,
    Progress,
    Rows,
    actions,
    argmax,
    cancelling,
    centre,
    doubles,
    extent,
    judge,
    listen,
    magnitude,
    q_value,
    q_values,
    spread_value,
    tied_above,
    vector,
)
from fastelrl._kernels.lanes cimport WIDTH, ZEROS, Lanes, load, prefetch, total_of
from fastelrl._kernels.simd cimport wide_int, wide_void
from fastelrl._kernels.vectors cimport dot

cnp.import_array()


cdef enum:
    BLOCK = 64
    CHUNK = 32 * WIDTH  # of a dense row
    AHEAD = 6  # how many rivals early a chunk is fetched


cdef struct Rival:
    Py_ssize_t row
    Py_ssize_t state


cdef struct Partial:
    double ahead  # the sum of p v over what has been read of a dense row
    double unread  # the probability that is left


cdef struct Chunk:
    Py_ssize_t first
    double top  # its largest value


cdef struct State:
    double* v
    double* Tv
    double* previous  # v at the last backup
    Py_ssize_t* policy
    Py_ssize_t n_changed
    # No action value has risen by more than gamma times the largest rise in v. So with `drift`
    # the sum of those, ceiling[row] + drift bounds the row's value without reading the row.
    double* ceiling  # -inf for the policy's own rows
    double drift
    double margin  # for the rounding in that sum
    Extent values
    Rival* rivals  # in one block of states, the rows whose ceilings are too high
    Partial* partials
    Chunk* chunks


cdef class Iterate:
    """Values on their way to the optimum. Change `values` in place, then call `back_up`."""

    cdef Model model
    cdef State state
    cdef Progress progress
    cdef double tol, goal
    cdef cnp.ndarray previous, ceiling, rivals, partials, chunks
    cdef readonly cnp.ndarray values, backed_up, policy
    cdef readonly Py_ssize_t n_backups

    def __cinit__(self, Model model, values, double tol, double goal):
        cdef Py_ssize_t n = model.rows.n_states
        self.model, self.tol, self.goal = model, tol, goal
        self.values = np.zeros(n) if values is None else np.array(values, np.float64)
        self.backed_up, self.policy = vector(n, cnp.NPY_DOUBLE), np.zeros(n, np.intp)
        self.previous = np.zeros(n)
        self.ceiling = vector(n * model.rows.n_actions, cnp.NPY_DOUBLE)
        cdef Py_ssize_t room = min(n, BLOCK) * model.rows.n_actions + 1
        self.rivals = vector(2 * room, cnp.NPY_INTP)
        self.partials = vector(2 * room, cnp.NPY_DOUBLE)
        self.chunks = vector(2 * (n // CHUNK + 1), cnp.NPY_DOUBLE)
        self.state = State(
            doubles(self.values), doubles(self.backed_up), doubles(self.previous),
            actions(self.policy), n, doubles(self.ceiling), 0, 0, Extent(0, 0),
            <Rival*>actions(self.rivals), <Partial*>doubles(self.partials),
            <Chunk*>doubles(self.chunks),
        )
        self.progress.residual = INFINITY
        with nogil:
            take_best(&model.rows, &self.state, model.rows.rewards, 0, n)  # the backup of zeros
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

    cdef void advance(self) noexcept nogil:
        centre(&self.model.rows, self.state.v)
        back_up(&self.model.rows, &self.state)
        self.judge()

    def back_up(self):
        with nogil:
            self.advance()

    def repeat(self, Py_ssize_t max_backups):
        """Value iteration, until it is done or rounding has stopped the residual from falling."""
        cdef const Rows* m = &self.model.rows
        cdef double best = INFINITY, unheard = 0
        cdef Py_ssize_t best_at = 0
        with nogil:
            while not self.progress.done and self.n_backups < max_backups:
                memcpy(self.state.v, self.state.Tv, m.n_states * sizeof(double))
                self.advance()
                if self.progress.residual < best:
                    best, best_at = self.progress.residual, self.n_backups
                elif self.n_backups > 100 + 1.1 * best_at:
                    self.progress.done = True
                listen(&unheard, m.n_entries + 4 * m.n_states * m.n_actions)

    def finish(self):
        """The estimate of the optimal values, and a policy in which the lowest action wins ties."""
        with nogil:
            break_ties(&self.model.rows, &self.state, self.state.policy)
        return self.backed_up + self.progress.shift, self.policy


def induct(Model model, double[::1] values, Py_ssize_t steps, Py_ssize_t[:, ::1] policy=None):
    """Backward induction in place. Fills in any (steps, S) policy, and bounds the rounding."""
    cdef Iterate iterate = Iterate(model, None, 0, 0)
    cdef const Rows* m = &model.rows
    cdef State* state = &iterate.state
    cdef double size, bound = 0, unheard = 0
    cdef Py_ssize_t step
    with nogil:
        for step in range(steps - 1, -1, -1):
            memcpy(state.v, &values[0], m.n_states * sizeof(double))
            back_up(m, state)
            if policy is not None:
                break_ties(m, state, &policy[step, 0])
            memcpy(&values[0], state.Tv, m.n_states * sizeof(double))
            size = max(magnitude(state.values), magnitude(extent(state.Tv, NULL, m.n_states)))
            bound = m.gamma * bound + (m.rounding + 2 * DBL_EPSILON) * size
            listen(&unheard, m.n_entries + 10 * m.n_states * m.n_actions)
    return bound


cdef inline void follow_values(const Rows* m, State* state) noexcept nogil:
    cdef Extent change = extent(state.v, state.previous, m.n_states)
    cdef double rise = change.high if m.continuing else max(change.high, 0.0)
    memcpy(state.previous, state.v, m.n_states * sizeof(double))
    state.values = extent(state.v, NULL, m.n_states)
    state.drift += m.contraction * rise
    state.margin += 32 * m.rounding * (fabs(state.drift) + fabs(rise) + magnitude(state.values))


cdef inline void challenge(const Rows* m, State* state, Rival rival, double q) noexcept nogil:
    cdef Py_ssize_t s = rival.state
    cdef Py_ssize_t held = s * m.n_actions + state.policy[s]
    if q > state.Tv[s]:
        state.ceiling[held], state.ceiling[rival.row] = state.Tv[s] - state.drift, -INFINITY
        state.Tv[s], state.policy[s] = q, rival.row - s * m.n_actions
    else:
        state.ceiling[rival.row] = q - state.drift


cdef void rank_chunks(const Rows* m, State* state) noexcept nogil:
    """Puts the chunks of v with the greatest values first, and the part that is left over last."""
    cdef Py_ssize_t n_chunks = m.n_states // CHUNK, i, place
    cdef Chunk* chunks = state.chunks
    cdef Chunk chunk
    for i in range(n_chunks):
        chunk, place = Chunk(i * CHUNK, extent(state.v + i * CHUNK, NULL, CHUNK).high), i
        while place and chunks[place - 1].top < chunk.top:
            chunks[place] = chunks[place - 1]
            place -= 1
        chunks[place] = chunk
    i = n_chunks * CHUNK
    chunk = Chunk(i, extent(state.v + i, NULL, m.n_states - i).high)
    chunks[n_chunks] = Chunk(i, max(chunk.top, state.values.low))


cdef Py_ssize_t screen(const Rows* m, State* state, Py_ssize_t n_rivals) noexcept nogil:
    """Drops, unread, the rivals whose rows are too even to gain enough. Returns how many are left.

    By Cauchy-Schwarz, p v <= sum(p) mean(v) + |p - mean(p)| |v - mean(v)|.
    """
    cdef Py_ssize_t n = m.n_states, i, n_kept = 0
    cdef double middle = 0, scatter = 0, mass, unevenness, q
    cdef Rival rival
    for i in range(n):
        middle += state.v[i] / n
    for i in range(n):
        scatter += (state.v[i] - middle) ** 2
    for i in range(n_rivals):
        rival = state.rivals[i]
        mass = 1 - m.ending[rival.row]
        unevenness = max(m.squares[rival.row] * (1 + 1e-9) - mass * mass / n, 0.0)
        q = m.rewards[rival.row] + m.gamma * (mass * middle + sqrt(unevenness * scatter))
        q += n * DBL_EPSILON * (magnitude(state.values) + fabs(q))
        state.ceiling[rival.row] = min(state.ceiling[rival.row], q - state.drift)
        state.rivals[n_kept] = rival
        n_kept += q + state.margin >= state.Tv[rival.state]
    return n_kept


cdef wide_void challenge_densely(const Rows* m, State* state, Py_ssize_t n_left) noexcept nogil:
    """Reads rivals a chunk at a time, and drops each that could no longer win."""
    cdef const double* p
    cdef const double* v
    cdef const double* later
    cdef double q, top
    cdef Lanes even, odd, mass
    cdef Rival rival
    cdef Partial partial
    cdef Py_ssize_t n = m.n_states, n_chunks = n // CHUNK, chunk, first, i, j, n_kept
    for i in range(n_left):
        state.partials[i] = Partial(0, 1 - m.ending[state.rivals[i].row])
    for chunk in range(n_chunks):
        first, n_kept = state.chunks[chunk].first, 0
        v, top = state.v + first, max(state.chunks[chunk + 1].top, state.chunks[n_chunks].top)
        for i in range(n_left):
            rival, partial = state.rivals[i], state.partials[i]
            p = m.data + rival.row * n + first
            later = m.data + state.rivals[min(i + AHEAD, n_left - 1)].row * n + first
            even, odd, mass = ZEROS, ZEROS, ZEROS
            for j in range(CHUNK // (2 * WIDTH)):
                prefetch(later + 2 * WIDTH * j)
                even += load(p + 2 * WIDTH * j) * load(v + 2 * WIDTH * j)
                odd += load(p + WIDTH * (2 * j + 1)) * load(v + WIDTH * (2 * j + 1))
                mass += load(p + 2 * WIDTH * j) + load(p + WIDTH * (2 * j + 1))
            prefetch(later + CHUNK - 1)
            even += odd
            partial = Partial(partial.ahead + total_of(even), partial.unread - total_of(mass))
            q = m.rewards[rival.row] + m.gamma * (partial.ahead + partial.unread * top)
            state.ceiling[rival.row] = q - state.drift
            state.rivals[n_kept], state.partials[n_kept] = rival, partial
            n_kept += q + m.rounding * fabs(q) + state.margin >= state.Tv[rival.state]
        n_left = n_kept
    first = n_chunks * CHUNK
    for i in range(n_left):
        rival = state.rivals[i]
        q = dot(m.data + rival.row * n + first, state.v + first, n - first)
        challenge(m, state, rival, m.rewards[rival.row] + m.gamma * (state.partials[i].ahead + q))


cdef wide_void read_rows(
    const Rows* rows, const Rival* rivals, Py_ssize_t n, const double* v, double mean, double* q
) noexcept nogil:
    cdef Rows m = rows[0]
    cdef Py_ssize_t i
    for i in range(n):
        q[i] = q_value(&m, rivals[i].row, v, mean)


cdef wide_int list_rivals(
    const Rows* m, const State* state, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    cdef const double* ceiling = state.ceiling
    cdef double highest, to_beat, reach = state.drift + state.margin
    cdef Py_ssize_t s, row, n_actions = m.n_actions, n = 0
    for s in range(first, stop):
        highest, to_beat = -INFINITY, state.Tv[s] - reach - m.rounding * fabs(state.Tv[s])
        for row in range(s * n_actions, (s + 1) * n_actions):
            highest = max(highest, ceiling[row])
        if highest > to_beat:
            for row in range(s * n_actions, (s + 1) * n_actions):
                state.rivals[n] = Rival(row, s)
                n += ceiling[row] > to_beat
    return n


cdef Py_ssize_t back_up_rivals(
    const Rows* m, State* state, Py_ssize_t first, Py_ssize_t stop, double mean
) noexcept nogil:
    """Reads the policy's rows, and then those that might beat them. Returns how many might."""
    cdef double* q = <double*>state.partials
    cdef Py_ssize_t s, i, n_rivals
    for s in range(first, stop):
        state.rivals[s - first].row = s * m.n_actions + state.policy[s]
    read_rows(m, state.rivals, stop - first, state.v, mean, state.Tv + first)
    n_rivals = list_rivals(m, state, first, stop)
    if m.indptr == NULL and m.spread == NULL:
        if m.squares != NULL and n_rivals:
            n_rivals = screen(m, state, n_rivals)
        challenge_densely(m, state, n_rivals)
    else:
        read_rows(m, state.rivals, n_rivals, state.v, mean, q)
        for i in range(n_rivals):
            challenge(m, state, state.rivals[i], q[i])
    return n_rivals


cdef wide_void take_best(
    const Rows* m, State* state, const double* q, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t s, action, best, n_actions = m.n_actions
    cdef double drift = state.drift
    for s in range(first, stop):
        best = argmax(q, n_actions)
        best += (q[state.policy[s]] == q[best]) * (state.policy[s] - best)
        state.Tv[s], state.policy[s] = q[best], best
        q += n_actions
    q -= (stop - first) * n_actions
    for action in range((stop - first) * n_actions):
        state.ceiling[first * n_actions + action] = q[action] - drift
    for s in range(first, stop):
        state.ceiling[s * n_actions + state.policy[s]] = -INFINITY


cdef void back_up(const Rows* m, State* state) noexcept nogil:
    """Where rows are short and rivals are many, reading every row in turn is quicker."""
    follow_values(m, state)
    if m.indptr == NULL:
        rank_chunks(m, state)
    cdef Py_ssize_t[BLOCK] held
    cdef double* q = <double*>state.partials
    cdef double mean = spread_value(m, state.v)
    cdef double length = m.n_entries / <double>(m.n_states * m.n_actions)
    cdef Py_ssize_t block, first, stop, s, n_rivals
    cdef bint crowded = False
    state.n_changed = 0
    for block in range((m.n_states + BLOCK - 1) // BLOCK):
        first, stop = block * BLOCK, min(m.n_states, (block + 1) * BLOCK)
        memcpy(held, state.policy + first, (stop - first) * sizeof(Py_ssize_t))
        if crowded and block % 32 and (m.indptr != NULL or m.n_states < 2 * CHUNK):
            q_values(m, first * m.n_actions, stop * m.n_actions, state.v, mean, q)
            take_best(m, state, q, first, stop)
        else:
            n_rivals = back_up_rivals(m, state, first, stop, mean)
            crowded = n_rivals * (length + 50) > BLOCK * (m.n_actions - 1) * (length + 1)
        for s in range(first, stop):
            state.n_changed += state.policy[s] != held[s - first]


cdef wide_void break_ties(const Rows* m, const State* state, Py_ssize_t* policy) noexcept nogil:
    cdef double enough, highest, mean = spread_value(m, state.v)
    cdef double reach = state.drift + state.margin, cancelled = cancelling(state.values)
    cdef Py_ssize_t s, action, first
    for s in range(m.n_states):
        first, highest, policy[s] = s * m.n_actions, -INFINITY, state.policy[s]
        enough = tied_above(m, first + policy[s], state.Tv[s], cancelled)
        for action in range(m.n_actions):
            highest = max(highest, state.ceiling[first + action])
        for action in range(policy[s] if highest >= enough - reach else 0):
            if (
                state.ceiling[first + action] >= enough - reach
                and q_value(m, first + action, state.v, mean) >= enough
            ):
                policy[s] = action
                break
