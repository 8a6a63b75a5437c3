"""How a record's candidates compete: if it has a good partner, its other candidates are less likely.

Each partner after a record's first multiplies the odds by a factor, which is learnt for each table. It is
near 0 if records have one partner at most, and 1 if they often have several. Belief propagation gives each
pair's odds under this model.
"""

import numpy as np
from scipy.special import expit

from embedpipe.matching.corpus import Floats, Indices

MAX_LOG_ODDS = 30.0
_MIN_FACTOR = 0.001
_MAX_FACTOR_ONE_TO_ONE = 0.03
# Similar products look like further partners. Believing them would raise the factor, and that the belief.
_CAUTION = 0.3
# Only the stronger half of the matches, and any others with these log odds, show a record's partners.
_STRONGEST_SHARE, _SURE = 0.5, 4
_PRIOR_SINGLES = 5  # records with one partner that are assumed, so that a few pairs prove nothing


class Competition:
    def __init__(self, lefts: Indices, rights: Indices, tables: list[slice], is_one_to_one: bool) -> None:
        """Records are numbered across the one or two `tables`, and each pair is listed once."""
        self._ends = np.stack([lefts, rights])
        self._tables = tables
        self._record_count = tables[-1].stop
        self._max_factor = _MAX_FACTOR_ONE_TO_ONE if is_one_to_one else 1.0
        self._factors = np.ones(len(tables))
        self._messages = np.ones(self._ends.shape, np.float32)  # from each end: the factor on the pair's odds
        self._unpaired: Floats | None = None  # each record's probability of having no partner
        self._match_count = 0.0
        self._shift = 0.0

    @property
    def further_partner_weight(self) -> float:
        """The change in the log odds of a pair whose records both have other partners."""
        return float(self._shift + np.log(self._factors[0] * self._factors[-1]))

    def __call__(self, log_odds: Floats, sweeps: int) -> Floats:
        """Return each pair's log odds given its rivals. Each call continues from the last."""
        if not len(log_odds):
            return log_odds
        self._fit_factors(log_odds)
        # `log_odds` are averages over paired and unpaired records. The messages put that difference back.
        shifted = log_odds + self._shift
        odds = np.exp(np.clip(shifted, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        factors = self._factors[[0, -1], None]
        for _ in range(sweeps):
            terms = np.log1p(factors * odds * self._messages[::-1])
            totals = np.bincount(self._ends.ravel(), terms.ravel(), self._record_count)
            rivals = np.maximum(totals[self._ends] - terms, 0)
            # The geometric mean with the last message keeps two equal rivals from oscillating.
            self._messages = np.sqrt(self._messages * factors / (1 - (1 - factors) * np.exp(-rivals)))
        posterior = shifted + np.log(self._messages[0] * self._messages[1])

        self._match_count = float(expit(posterior).sum())
        self._unpaired = np.empty(self._record_count)
        mean_messages = []
        for table, factor in zip(self._tables, self._factors, strict=True):
            self._unpaired[table] = 1 / (1 + np.expm1(np.minimum(totals[table], 50)) / factor)
            unpaired = (self._unpaired[table].sum() + 1) / (table.stop - table.start + 2)
            mean_messages.append(unpaired + factor * (1 - unpaired))
        self._shift = -np.log(mean_messages[0] * mean_messages[-1])
        return posterior

    def _fit_factors(self, log_odds: Floats) -> None:
        """Fit each factor to the number of partners that records have among the strongest pairs."""
        match_count = expit(log_odds).sum() if self._unpaired is None else self._match_count
        count = max(int(_STRONGEST_SHARE * match_count) + 1, int(np.count_nonzero(log_odds > _SURE)))
        count = min(count, len(log_odds))
        share = count / max(match_count, count)
        strongest = np.argpartition(-log_odds, count - 1)[:count]
        partners = np.bincount(self._ends[:, strongest].ravel(), minlength=self._record_count)
        is_unpaired = partners == 0 if self._unpaired is None else self._unpaired
        for index, table in enumerate(self._tables):
            mean = (partners[table].sum() + _PRIOR_SINGLES) / (
                np.count_nonzero(partners[table]) + _PRIOR_SINGLES
            )
            rate = min(_poisson_rate(mean) / share, 20)
            unpaired = np.clip(is_unpaired[table].mean(), 0.001, 0.999)
            factor = _CAUTION * np.expm1(rate) * unpaired / (1 - unpaired)
            self._factors[index] = np.clip(factor, _MIN_FACTOR, self._max_factor)


def _poisson_rate(mean: float) -> float:
    """Return the rate of the Poisson distribution whose counts above 0 have this mean."""
    rate = 2 * (mean - 1)
    for _ in range(30):
        rate = -mean * np.expm1(-rate)
    return rate
