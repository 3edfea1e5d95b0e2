import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.special import expit

from bayesgem.dbn.network import forward, resize
from bayesgem.dbn.solvers import objective
from bayesgem.dbn.solvers.objective import (
    Blocks,
    Layout,
    Objective,
    cyclicity,
    into_blocks,
    split,
    to_network,
    to_vector,
    value_and_gradient,
)

D, INPUTS, ROWS = 3, 6, 40


def random_case(hidden, blocks=1, n_features=0, likelihoods=("squares",)):
    rng = np.random.default_rng(0)
    layout, windows = Layout(D, INPUTS, hidden, n_features, likelihoods), rng.normal(size=(blocks, INPUTS, ROWS))
    targets = windows[:, :D] if likelihoods == ("squares",) else 1.0 * (windows[:, :D] > 0)
    ridge = jax.tree.map(lambda own: own / 10, layout.filled(1))
    problem = Objective(
        Blocks(windows, targets, rng.normal(size=(blocks, D, n_features, ROWS)), rng.random((blocks, D, ROWS)) / ROWS),
        l1=rng.random((D, hidden[0], INPUTS)) / 10,
        l2=ridge._replace(biases=tuple(0 * own for own in ridge.biases)),
        tail=np.zeros((D, hidden[0]), np.float32),
        likelihood=np.arange(D) % len(likelihoods),
        noise=rng.normal(size=(D, 4)) / 4,
        rounding=np.full(D, 0.01),
        rho=2.0,
        alpha=0.5,
    )
    return rng.random(len(to_vector(layout.filled(0)))), problem, layout


def test_value_is_the_published_formula():
    vector, problem, layout = random_case((2,), blocks=2)
    (positive, (bias, intercept), (outer,), _, _), negative = split(vector, layout)
    kernel = positive - negative
    expected = 0.0
    for j in range(D):
        for windows, weights in zip(problem.blocks.windows, problem.blocks.row_weights, strict=True):
            # The stored intercept includes half of the outer weights.
            predicted = outer[j, 0] @ expit(kernel[j] @ windows + bias[j, :, None]) + intercept[j] - outer[j].sum() / 2
            expected += weights[j] @ (predicted - windows[j]) ** 2 / 2
        expected += ((positive[j] + negative[j]) * problem.l1[j]).sum()
        expected += 0.1 / 2 * ((kernel[j] ** 2).sum() + (outer[j] ** 2).sum())
    h = np.trace(scipy.linalg.expm((kernel[..., :D] ** 2).sum(axis=1))) - D
    with jax.enable_x64(True):
        value = float(value_and_gradient(vector, problem, layout)[0])
    assert value == pytest.approx(expected + h**2 + 0.5 * h, rel=1e-7)


@pytest.mark.parametrize("options", [((2,), 2), ((3, 2), 2), ((2,), 2, 3, ("t", "bernoulli", "negative binomial"))])
def test_gradient_matches_finite_differences(options):
    vector, problem, layout = random_case(*options)
    problem.tail[0, :2] = 1, 5
    with jax.enable_x64(True):
        gradient = np.asarray(value_and_gradient(vector, problem, layout)[1])
        differences = [
            float(value_and_gradient(vector + step, problem, layout)[0])
            - float(value_and_gradient(vector - step, problem, layout)[0])
            for step in 1e-6 * np.eye(len(vector))
        ]
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-6, rtol=1e-5, atol=1e-7)


def test_cyclicity_is_zero_without_a_cycle_and_exact_for_a_faint_one():
    squares = np.triu(np.ones((5, 5), np.float32), 1)
    assert float(cyclicity(squares)) == 0
    squares[4, 0] = 1e-9
    # To first order, h is the new edge times the sum over the paths that it closes.
    expected = 1e-9 * scipy.linalg.expm(np.triu(np.ones((5, 5)), 1))[0, 4]
    assert float(cyclicity(squares)) == pytest.approx(expected, rel=1e-4)


def test_blocks_hold_every_row_once_and_stay_within_the_budget():
    layout, rows = Layout(50, 200, (10,)), np.arange(1, 100_001, dtype=np.float32)[None]
    blocks = into_blocks(rows, layout)
    assert blocks[blocks > 0].tolist() == rows[0].tolist()
    assert blocks.shape[-1] * 50 * 10 <= 1.2 * objective._BLOCK_ACTIVATIONS["cpu"]


def test_products_ask_for_full_precision():
    vector, problem, layout = random_case((2,))
    program = value_and_gradient.jitted.lower(vector.astype(np.float32), problem, layout=layout).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_resizing_keeps_the_predictions_of_the_units_in_use():
    vector, problem, layout = random_case((4,))
    network = to_network(vector, layout, problem.tail)
    network.kernel[:, 1], network.biases[0][:, 1] = 0, 0
    for width in (3, 6):
        np.testing.assert_allclose(
            forward(resize(network, width), problem.blocks.windows[0]),
            forward(network, problem.blocks.windows[0]),
            rtol=1e-5,
        )
    np.testing.assert_allclose(to_network(to_vector(network), layout, problem.tail).kernel, network.kernel, rtol=1e-6)
