"""A model as the planning kernels read it, and plain backups over it."""

import numpy as np

from fastelrl._kernels.simd cimport wide_void

cnp.import_array()

# At gamma = 1, a model in which every step may end counts as discounted up to this contraction.
cdef double STRONG_ENOUGH = 1 - 1e-4
MAX_CONTRACTION = STRONG_ENOUGH


cpdef bint is_small(Py_ssize_t n_states, Py_ssize_t n_actions) noexcept:
    return n_states <= SMALL and n_states * n_states * n_actions <= 1 << 18


cdef inline object packed(object array, int kind):
    if array is None or (cnp.PyArray_TYPE(array) == kind and cnp.PyArray_ISCARRAY_RO(array)):
        return array
    return cnp.PyArray_FROM_OTF(array, kind, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline void* address(object array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline cnp.ndarray zeros(cnp.npy_intp n_rows, cnp.npy_intp n_columns):
    cdef cnp.npy_intp[2] shape = [n_rows, n_columns]
    return cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, 0)


cdef class Model:
    """Rows s*A + a, dense or CSR with an optional spread, with their (S, A) rewards and endings."""

    def __cinit__(self, data, indptr, indices, spread, rewards, ending, double gamma, squares=None):
        cdef Rows* m = &self.rows
        data, spread = packed(data, cnp.NPY_DOUBLE), packed(spread, cnp.NPY_DOUBLE)
        indptr, indices = packed(indptr, cnp.NPY_INT32), packed(indices, cnp.NPY_INT32)
        rewards, ending = packed(rewards, cnp.NPY_DOUBLE), packed(ending, cnp.NPY_DOUBLE)
        self.arrays = data, indptr, indices, spread, rewards, ending
        m.n_states, m.n_actions = cnp.PyArray_DIM(rewards, 0), cnp.PyArray_DIM(rewards, 1)
        m.n_entries = cnp.PyArray_SIZE(data)
        m.data, m.spread = <double*>address(data), <double*>address(spread)
        m.indptr, m.indices = <int32_t*>address(indptr), <int32_t*>address(indices)
        m.rewards, m.ending = doubles(rewards), doubles(ending)
        self.squares = packed(squares, cnp.NPY_DOUBLE)
        m.gamma, m.squares = gamma, <double*>address(self.squares)
        wide_survey(m)

    @property
    def n_states(self):
        return self.rows.n_states

    @property
    def n_actions(self):
        return self.rows.n_actions

    @property
    def n_entries(self):
        return self.rows.n_entries

    @property
    def rewards(self):
        return self.arrays[4]

    @property
    def gamma(self):
        return self.rows.gamma

    @property
    def is_discounted(self):
        return self.rows.gamma < 1 or self.rows.contraction <= STRONG_ENOUGH

    @property
    def is_small(self):
        return is_small(self.rows.n_states, self.rows.n_actions)

    @property
    def has_spread(self):
        return self.rows.spread != NULL

    @property
    def is_dense(self):
        return self.rows.indptr == NULL

    @property
    def continuing(self):
        return self.rows.continuing

    @property
    def contraction(self):
        return self.rows.contraction

    @property
    def reward_range(self):
        return self.rows.reward_range

    @property
    def rounding(self):
        return self.rows.rounding

    def q_values(self, const double[::1] values):
        """(S, A): R + gamma P values."""
        cdef const Rows* m = &self.rows
        q = np.empty((m.n_states, m.n_actions))
        cdef double* out = doubles(q)
        with nogil:
            q_values(m, 0, m.n_states * m.n_actions, &values[0], spread_value(m, &values[0]), out)
        return q

    def system(self, const Py_ssize_t[::1] policy):
        """Dense I - gamma P for the rows that the policy takes."""
        cdef const Rows* m = &self.rows
        cdef Py_ssize_t s
        matrix = np.eye(m.n_states)
        cdef double[:, ::1] out = matrix
        with nogil:
            for s in range(m.n_states):
                add_row(m, s * m.n_actions + policy[s], -m.gamma, &out[s, 0])
        return matrix

    def weights_of(self, cnp.ndarray policy):
        """(S, A) zeros and ones for a policy that is plainly (S,) available actions, else None."""
        cdef Rows* m = &self.rows
        cdef Py_ssize_t s, row
        if policy.ndim != 1 or policy.shape[0] != m.n_states or not cnp.PyArray_ISSIGNED(policy):
            return None
        policy = packed(policy, cnp.NPY_INTP)
        cdef cnp.ndarray weights = zeros(m.n_states, m.n_actions)
        for s in range(m.n_states):
            row = s * m.n_actions + actions(policy)[s]
            if not 0 <= actions(policy)[s] < m.n_actions or m.rewards[row] == -INFINITY:
                return None
            doubles(weights)[row] = 1
        return weights

    def chain(self, const double[:, ::1] weights, double gamma):
        """The model with one action that mixes ours by `weights`. Where all are 0, it ends."""
        cdef Rows* m = &self.rows
        cdef Py_ssize_t s, action, row, n = m.n_states
        cdef cnp.ndarray rewards = zeros(n, 1), ending = zeros(n, 1)
        cdef cnp.ndarray spread = None if m.spread == NULL else np.zeros(n)
        cdef double weight, total
        for s in range(n):
            total = 0
            for action in range(m.n_actions):
                weight, row = weights[s, action], s * m.n_actions + action
                if weight > 0:
                    total += weight
                    doubles(rewards)[s] += weight * m.rewards[row]
                    doubles(ending)[s] += weight * m.ending[row]
                    if spread is not None:
                        doubles(spread)[s] += weight * m.spread[row]
            if total == 0:
                doubles(ending)[s] = 1
        if m.indptr == NULL:
            return Model(mix_dense(m, weights), None, None, None, rewards, ending, gamma)
        return Model(*mix_sparse(m, weights), spread, rewards, ending, gamma)

    def parts(self):
        """data, indptr, indices, spread, rewards and ending."""
        return self.arrays


cdef wide_void wide_q_values(
    const Rows* rows, Py_ssize_t first, Py_ssize_t stop, const double* v, double mean, double* q
) noexcept nogil:
    cdef Rows m = rows[0]
    cdef Py_ssize_t row
    for row in range(first, stop):
        q[row - first] = q_value(&m, row, v, mean)


cdef void q_values(
    const Rows* m, Py_ssize_t first, Py_ssize_t stop, const double* v, double mean, double* q
) noexcept nogil:
    wide_q_values(m, first, stop, v, mean, q)


cdef wide_void wide_survey(Rows* m) noexcept nogil:
    survey(m)


cdef object mix_dense(const Rows* m, const double[:, ::1] weights):
    cdef Py_ssize_t s, action
    data = zeros(m.n_states, m.n_states)
    cdef double* out = doubles(data)
    with nogil:
        for s in range(m.n_states):
            for action in range(m.n_actions):
                if weights[s, action] > 0:
                    add_row(m, s * m.n_actions + action, weights[s, action], out + s * m.n_states)
    return data


cdef tuple mix_sparse(const Rows* m, const double[:, ::1] weights):
    """CSR whose entries are distinct, but not sorted."""
    cdef Py_ssize_t s, action, row, i, column, filled = 0, room = 0
    for s in range(m.n_states):
        for action in range(m.n_actions):
            row = s * m.n_actions + action
            room += (weights[s, action] > 0) * (m.indptr[row + 1] - m.indptr[row])
    parts = np.empty(room), np.zeros(m.n_states + 1, np.int32), np.empty(room, np.int32)
    cdef double[::1] data = parts[0]
    cdef int32_t[::1] indptr = parts[1], indices = parts[2]
    cdef int32_t[::1] place = np.full(m.n_states, -1, np.int32)
    with nogil:
        for s in range(m.n_states):
            for action in range(m.n_actions):
                if weights[s, action] == 0:
                    continue
                row = s * m.n_actions + action
                for i in range(m.indptr[row], m.indptr[row + 1]):
                    column = m.indices[i]
                    if place[column] < indptr[s]:
                        place[column], indices[filled], data[filled] = filled, column, 0
                        filled += 1
                    data[place[column]] += weights[s, action] * m.data[i]
            indptr[s + 1] = filled
    return parts[0][:filled], parts[1], parts[2][:filled]
