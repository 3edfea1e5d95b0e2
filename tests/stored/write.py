"""Write the stored fits of the current format version. Run it once per version: older files must stay as they are."""

import json
from pathlib import Path

from bayesgem.storage import FORMAT_VERSION
from tests.small_fits import CAUSE, EFFECT, KINDS, small_fit

if __name__ == "__main__":
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    expected = {}
    for kind in KINDS:
        fit = small_fit(kind)
        fit.save(folder / f"{kind}.nc")
        values = fit.rates["mean"] if kind == "gem" else fit.response(CAUSE, EFFECT, 1)["response"]
        expected[kind] = values.round(5).tolist()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
