"""SciPy, pandas and scikit-learn."""

import functools
import warnings

import numpy as np
import pandas as pd
import scipy.integrate
import scipy.interpolate
import scipy.optimize
import scipy.sparse.linalg
import scipy.special
import sklearn
from joblib import Memory, Parallel, delayed, parallel_config
from pandas import NA, NaT, options
from pools import outcome, run
from scipy.stats import norm, rv_continuous
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

scipy.special.seterr(singular="raise")
pd.set_option("display.precision", 2)
pd.options.display.max_rows = 4
pd.options.future.infer_string = False
pd.DataFrame.heaviest = lambda frame: frame.mass.max()
sklearn.set_config(transform_output="pandas", print_changed_only=False)
warnings.simplefilter("error", ConvergenceWarning)
parallel_config(backend="threading")

NOISE = norm(0, 2)
SPLINE = scipy.interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 8, 27])
MATRIX = scipy.sparse.csc_array([[2.0, 0], [0, 4]])
OPERATOR = scipy.sparse.linalg.LinearOperator((2, 2), lambda v: 2 * v, dtype=float)
FRAME = pd.DataFrame({"kind": list("abab"), "mass": [1 / 3, 2 / 3, 1.0, 2.0]})
FRAME.attrs["unit"] = "kg"
GROUPS = FRAME.groupby("kind")
THRESHOLD = 0.5
X = np.random.default_rng(0).normal(size=(30, 2))
Y = X @ [1.0, 2.0]
FITTED = make_pipeline(FunctionTransformer(lambda x: 2 * x), Ridge()).fit(pd.DataFrame(X), Y)
MEMORY = Memory("cache", verbose=0)


def call_distribution_follows_the_seed():
    np.random.seed(1)
    return norm.rvs()


def call_frozen_distribution_follows_the_seed():
    np.random.seed(2)
    return NOISE.rvs()


class Ramp(rv_continuous):
    def _pdf(self, x):
        return 2 * x


RAMP = Ramp(a=0, b=1)


def call_the_scripts_distribution():
    np.random.seed(3)
    return round(RAMP.cdf(0.5), 6), round(RAMP.rvs(), 6)


def call_special_functions_raise():
    return outcome(scipy.special.gammaln, 0)


def decay(t, y, rate):
    return -rate * y


def solve(rate):
    return scipy.integrate.solve_ivp(decay, (0, 1), [1], args=[rate], dense_output=True)


def case_ode_solutions(pool):
    return [round(result.sol(0.5)[0], 6) for result in pool.map(solve, [1, 2])]


def bowl(x):
    return float(((x - 1) ** 2).sum())


def case_pool_as_the_workers_of_an_optimizer(pool):
    how = {"rng": 1, "maxiter": 3, "popsize": 4, "updating": "deferred", "polish": False}
    return scipy.optimize.differential_evolution(bowl, [(-2, 2)], workers=pool.map, **how).x


def call_spline_and_operator():
    return float(SPLINE(1.5)), OPERATOR @ np.ones(2), (MATRIX @ MATRIX).toarray().tolist()


def call_pandas_display_options():
    return str(FRAME), str(pd.Series(range(100)))


def call_pandas_option_that_changes_types():
    return pd.Series(["a"]).dtype


def call_pandas_options_by_name():
    options.display.width = 55
    return pd.get_option("display.width")


def call_pandas_sentinels():
    return pd.array([1, None])[1] is NA, pd.to_datetime([None])[0] is NaT


def call_method_added_to_pandas():
    return FRAME.heaviest()


@pd.api.extensions.register_dataframe_accessor("lab")
class Lab:
    def __init__(self, frame):
        self.total = frame.mass.sum()


def call_accessor():
    return FRAME.lab.total


def call_query_names_a_global():
    return len(FRAME.query("mass > @THRESHOLD"))


def call_groups_and_attrs():
    return GROUPS.mass.sum().to_dict(), FRAME.attrs


def centred(group):
    name, frame = group
    frame["mass"] -= frame["mass"].mean()
    return frame.assign(name=name)


def case_map_over_groups(pool):
    return pd.concat(pool.map(centred, FRAME.groupby("kind"))).to_dict("list")


def changed(frame):
    frame.iloc[0, 0] += 1
    return frame


def case_large_frame_changed_in_place(pool):
    frames = pool.map(changed, [pd.DataFrame({"x": np.zeros(50_000)})] * 3)
    return [changed(frame).iloc[0, 0] for frame in frames]


def call_sklearn_config():
    return type(StandardScaler().fit_transform(X)).__name__, repr(StandardScaler())


def call_convergence_warning_is_an_error():
    return outcome(LogisticRegression(max_iter=1).fit, X, Y > 0)


def call_fitted_pipeline_with_a_lambda():
    return FITTED.predict(pd.DataFrame(X[:2])).round(6)


class Shift(TransformerMixin, BaseEstimator):
    def __init__(self, by=1):
        self.by = by

    def fit(self, x, y=None, sample_weight=None):
        self.fitted_ = True
        return self

    def transform(self, x):
        return x + self.by


def case_the_scripts_estimator(pool):
    models = [make_pipeline(Shift(by), Ridge()) for by in (1, 2)]
    scores = pool.map(functools.partial(cross_val_score, X=X, y=Y, cv=2), models)
    fitted = pool.submit(Shift(3).fit, X).result()
    return [score.round(6) for score in scores], type(fitted) is Shift, clone(fitted).get_params()


def call_joblib_backend():
    seen = []
    Parallel(n_jobs=2)(delayed(seen.append)(n) for n in range(3))
    return sorted(seen)


@MEMORY.cache
def cube(x):
    return x**3


cube(2)


def call_joblib_cache_filled_by_the_script():
    return cube.check_call_in_cache(2), cube(2)


run(globals())
