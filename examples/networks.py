"""Certifies image classifiers on their own training set, beside an ordinary network's hold-out."""

import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _figures import command_line, panels
from _images import digits, read_images

import jaxbounds as jb

TRAINING_SHARE = 0.7
Data = tuple[np.ndarray, np.ndarray]


def convolutional(params: Any, x: jax.Array) -> jax.Array:
    """Uses each weight many times, so a whole network is drawn for every certified example."""
    x = x[..., None]
    for kernel in params["kernels"]:
        layout = "NHWC", "HWIO", "NHWC"
        x = jax.nn.relu(jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, layout))
    return x.reshape(len(x), -1) @ params["weight"]


def convolutional_prior(key: jax.Array, image: tuple[int, ...], classes: int) -> jb.Gaussian:
    shapes = (5, 5, 1, 8), (3, 3, 8, 16)
    features = 16 * math.prod(math.ceil(side / 4) for side in image)
    scales = [math.prod(shape[:-1]) ** -0.5 for shape in shapes]
    kernels = map(jax.random.normal, jax.random.split(key), shapes)
    mean = {
        "kernels": [scale * kernel for scale, kernel in zip(scales, kernels, strict=True)],
        "weight": jnp.zeros((features, classes)),
    }
    std = {"kernels": [0.5 * scale for scale in scales], "weight": 0.5 * features**-0.5}
    return jb.Gaussian.around(mean, std=std)


def hold_out(
    key: jax.Array, model: Any, params: Any, data: Data, delta: float, num_steps: int = 4000
) -> tuple[Any, jb.Certificate]:
    """Trains an ordinary network on part of the data, and bounds its error on the rest."""
    x, y = map(jnp.asarray, data)
    for_split, for_batches = jax.random.split(key)
    train, held = jb.learners.hold_out(for_split, len(x), [TRAINING_SHARE, 1 - TRAINING_SHARE])

    def cross_entropy(params: Any, key: jax.Array) -> jax.Array:
        rows = jax.random.choice(key, train, (250,))
        logits = model(params, x[rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, y[rows]).mean()

    optimizer = optax.adam(optax.cosine_decay_schedule(0.003, num_steps))
    params, _ = jb.optimize.descend(
        cross_entropy, params, optimizer=optimizer, num_steps=num_steps, key=for_batches
    )
    errors = np.asarray(model(params, x[held]).argmax(-1) != y[held])
    selection = jb.selection.certify(errors, delta=delta)
    return params, selection.certificate


def main() -> None:
    options = command_line(
        __file__,
        __doc__,
        data={"type": read_images, "metavar": "PATH", "help": "an .npz file or an IDX folder"},
        model={"choices": ["dense", "convolutional"], "default": "dense"},
        delta={"type": float, "default": 0.035},
        stages={"type": int},
        gamma={"type": float},
        steps={"type": int},
        draws={"type": int},
        **{"kl-weight": {"type": float}},
    )
    images = options.data or digits()
    # Round constants: a mean taken over the training images would void the certificates.
    x, test_x = (np.float32(3 / 255) * pixels.astype("f") - 0.6 for pixels in images[::2])
    data, classes = (x, images.y_train.astype(int)), int(images.y_train.max()) + 1
    for_prior, key, for_test = jax.random.split(jax.random.key(0), 3)
    if options.model == "dense":
        model: Any = jb.neural.MLP((x[0].size, 200, classes))
        prior = model.prior(for_prior)
    else:
        model, prior = convolutional, convolutional_prior(for_prior, x.shape[1:], classes)
    settings = {"delta": options.delta} | ({"num_steps": options.steps} if options.steps else {})
    stochastic = settings | {"num_draws": options.draws}

    def gibbs_logits(posterior: jb.Gaussian) -> jax.Array:
        if options.model == "dense":
            return model.sample_outputs(for_test, posterior, test_x)
        return jb.learners.gibbs_predict(for_test, posterior, model, test_x)

    certificates, errors, clock = {}, {}, time.perf_counter

    def record(name: str, began: float, certificate: jb.Certificate, logits: Any) -> None:
        error = float(np.mean(logits.argmax(-1) != images.y_test))
        certificates[name], errors[name] = certificate, error
        print(f"\n{name}, in {clock() - began:.0f} s: test error {error:.4f}\n{certificate}")

    began = clock()
    method = {"num_stages": options.stages, "gamma": options.gamma, "kl_weight": options.kl_weight}
    recursive = jb.neural.recursive(key, model, prior, data, **method, **stochastic)
    print(str(recursive).rpartition("\n")[0])
    record("Recursive", began, recursive.certificate, gibbs_logits(recursive.posterior))
    began = clock()
    learnt = jb.neural.minimize(key, model, prior, data, prior_share=TRAINING_SHARE, **stochastic)
    record("Learnt prior", began, learnt.certificate, gibbs_logits(learnt.posterior))
    began = clock()
    drawn = jb.neural.certify_draw(key, model, learnt, data, delta=options.delta)
    record("One network from that", began, drawn.certificate, model(drawn.params, test_x))
    began = clock()
    params, certificate = hold_out(key, model, prior.mean, data, **settings)
    record("Ordinary network, hold-out", began, certificate, model(params, test_x))
    print("\nEach holds by itself. To quote the least of the four, divide delta by 4.")

    with panels(options.plot, 2) as (stages, methods):
        jb.plot.stages(recursive, ax=stages).set(title="Recursive PAC-Bayes", ylim=0)
        jb.plot.certificates(certificates, measured=errors, ax=methods)
        methods.set(title="Four guarantees, and their test errors")


if __name__ == "__main__":
    main()
