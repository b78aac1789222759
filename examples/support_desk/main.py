"""A refund through the support service, in a temporary SEAMLINE_HOME.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: Ann approves her own refund: 403
Prints: Bob looks at her run: 404
Prints: Refunded 1500 cents of order A1 to acme/ann.
Prints: Ann is erased, with 1 session(s).
"""

import os
import tempfile

from fastapi.testclient import TestClient

ANN, BOB, STAFF = ({"authorization": f"Bearer acme-{name}"} for name in ("ann", "bob", "staff"))

with tempfile.TemporaryDirectory() as scratch:
    os.environ["SEAMLINE_HOME"] = scratch
    os.environ.pop("DATABASE_URL", None)  # this erases a user, so it stays out of any real database
    from service import app

    with TestClient(app, base_url="http://desk/agent/api") as client:  # in place of uvicorn
        asked = client.post("/chat", json={"message": "Refund 20 dollars of order A1."}, headers=ANN).json()
        print("Ann asks for a refund, and her run is", asked["status"])
        run = f"/runs/{asked['run_id']}"
        print("Ann approves her own refund:", client.post(f"{run}/approve", headers=ANN).status_code)
        print("Bob looks at her run:", client.get(run, headers=BOB).status_code)
        approved = client.post(f"{run}/approve", json={"arguments": {"cents": 1500}}, headers=STAFF).json()
        print("Staff approve 15 dollars:", approved.get("output") or approved)
        erased = client.delete("/users/ann", headers=STAFF).json()
        print(f"Ann is erased, with {len(erased['sessions'])} session(s).")
