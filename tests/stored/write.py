"""Write stored fits in the current format: all kinds, or the named ones. Released folders never change."""

import json
import sys
from pathlib import Path

from bayesgem.storage import FORMAT_VERSION
from tests.small_fits import CAUSE, EFFECT, KINDS, small_fit

if __name__ == "__main__":
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    listing = folder / "expected.json"
    expected = json.loads(listing.read_text()) if listing.exists() else {}
    for kind in sys.argv[1:] or KINDS:
        fit = small_fit(kind)
        fit.save(folder / f"{kind}.nc")
        values = fit.rates["mean"] if kind == "gem" else fit.response(CAUSE, EFFECT, 1)["response"]
        expected[kind] = values.round(5).tolist()
    listing.write_text(json.dumps(expected, indent=0) + "\n")
