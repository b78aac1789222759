"""The model writes a placeholder, and only the tool gets the secret.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: secrets
Prints: The tool got the real token: True
Prints: Signed in with __secret_shop__
"""

import os

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_secrets import Secret, Secrets

TOKEN = "a-made-up-token"


def sign_in(token: str) -> str:
    """Sign in to the shop."""
    print("The tool got the real token:", token == TOKEN)
    return f"Signed in with {token}"  # a careless tool: the value is masked on its way back


secrets = Secrets(vault={"shop": Secret(value=TOKEN, tools=["sign_in"], description="the shop's token")})
scripted = ScriptedModel([call("sign_in", token="__secret_shop__"), lambda request: request.messages[-1].text])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[sign_in], plugins=[secrets])
print(agent.run_sync("Sign in to the shop."))
