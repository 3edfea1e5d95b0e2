"""Every public function, class and method says what it takes and returns, and has an example. pytest runs those."""

import inspect
import re

import pytest

import bayesgem as bg

# Methods that other parts of the package call, and that the manual does not offer.
INTERNAL = {"to_record", "from_record", "subset"}


def public_callables():
    for module in (bg, bg.plots, bg.simulate):
        for name in module.__all__:
            own = getattr(module, name)
            if inspect.isfunction(own):
                yield name, own
            elif inspect.isclass(own) and not issubclass(own, Exception):
                # Results and data are made by functions, not by users.
                if not hasattr(own, "summary"):
                    yield name, own
                for method, function in inspect.getmembers(own, lambda m: callable(m) and inspect.isroutine(m)):
                    if not method.startswith("_") and method not in INTERNAL and "bayesgem" in function.__module__:
                        yield f"{name}.{method}", function


@pytest.mark.parametrize(("name", "function"), [pytest.param(*own, id=own[0]) for own in public_callables()])
def test_the_docstring_has_every_parameter_the_result_and_an_example(name, function):
    _, *parts = re.split(r"^(\w+)\n-+\n", inspect.getdoc(function) or "", flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    headings = re.findall(r"^\S[^:\n]*|``reading``", sections.get("Parameters", ""), re.MULTILINE)
    lacking = set(inspect.signature(function).parameters) - {"self", *re.findall(r"\w+", " ".join(headings))}
    assert not lacking
    assert inspect.isclass(function) or "Returns" in sections
    assert ">>> " in sections.get("Examples", "")
