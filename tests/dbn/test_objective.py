import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.special import expit

from bayesgem.dbn.network import Layout, flatten, forward, resize, split, unflatten
from bayesgem.dbn.penalised import objective
from bayesgem.dbn.penalised.objective import Problem, cyclicity, into_blocks, value_and_gradient

D, INPUTS, ROWS = 3, 6, 40


def random_case(hidden, blocks=1):
    rng = np.random.default_rng(0)
    layout = Layout(D, INPUTS, hidden)
    widths = (*hidden, 1)
    size = D * (2 * hidden[0] * INPUTS + sum(widths) + sum(a * b for a, b in zip(hidden, widths[1:], strict=True)))
    problem = Problem(
        windows=rng.normal(size=(blocks, INPUTS, ROWS)),
        row_weights=rng.random((blocks, D, ROWS)) / ROWS,
        l1=rng.random((D, INPUTS)) / 10,
        l2=rng.random(D) / 10,
        straight=np.zeros((D, hidden[0]), dtype=bool),
        rho=2.0,
        alpha=0.5,
    )
    return rng.random(size), problem, layout


def test_value_is_the_published_formula():
    vector, problem, layout = random_case((2,), blocks=2)
    positive, negative, (bias, intercept), (outer,) = split(vector, layout)
    kernel = positive - negative
    expected = 0.0
    for j in range(D):
        for windows, weights in zip(problem.windows, problem.row_weights, strict=True):
            # The stored intercept includes half of the outer weights.
            predicted = outer[j, 0] @ expit(kernel[j] @ windows + bias[j, :, None]) + intercept[j] - outer[j].sum() / 2
            expected += weights[j] @ (predicted - windows[j]) ** 2 / 2
        expected += ((positive[j] + negative[j]) @ problem.l1[j]).sum()
        expected += problem.l2[j] / 2 * ((kernel[j] ** 2).sum() + (outer[j] ** 2).sum())
    h = np.trace(scipy.linalg.expm((kernel[..., :D] ** 2).sum(axis=1))) - D
    with jax.enable_x64(True):
        value = float(value_and_gradient(vector, problem, layout)[0])
    assert value == pytest.approx(expected + h**2 + 0.5 * h, rel=1e-7)


@pytest.mark.parametrize("hidden", [(2,), (3, 2)])
def test_gradient_matches_finite_differences(hidden):
    vector, problem, layout = random_case(hidden, blocks=2)
    problem.straight[0, 0] = True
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
    assert float(cyclicity(squares)[0]) == 0
    squares[4, 0] = 1e-9
    # To first order, h is the new edge times the sum over the paths that it closes.
    expected = 1e-9 * scipy.linalg.expm(np.triu(np.ones((5, 5)), 1))[0, 4]
    assert float(cyclicity(squares)[0]) == pytest.approx(expected, rel=1e-4)


def test_blocks_hold_every_row_once_and_stay_within_the_budget():
    layout, rows = Layout(50, 200, (10,)), np.arange(1, 100_001, dtype=np.float32)[None]
    blocks = into_blocks(rows, layout)
    assert blocks[blocks > 0].tolist() == rows[0].tolist()
    assert blocks.shape[-1] * 50 * 10 <= 1.2 * objective._BLOCK_ACTIVATIONS["cpu"]


def test_products_ask_for_full_precision():
    vector, problem, layout = random_case((2,))
    program = value_and_gradient.lower(vector.astype(np.float32), problem, layout=layout).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_resizing_keeps_the_predictions_of_the_units_in_use():
    vector, problem, layout = random_case((4,))
    network = unflatten(vector, layout, problem.straight)
    network.kernel[:, 1], network.biases[0][:, 1] = 0, 0
    for width in (3, 6):
        np.testing.assert_allclose(
            forward(resize(network, width), problem.windows[0]), forward(network, problem.windows[0])
        )
    np.testing.assert_allclose(unflatten(flatten(network), layout, problem.straight).kernel, network.kernel, rtol=1e-6)
