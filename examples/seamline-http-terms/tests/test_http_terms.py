from seamline import Agent
from seamline.testing import ScriptedModel, call, say

from seamline_http_terms import HttpTerms


def look_up(term, plugin):
    model = ScriptedModel([call("define", term=term), say("Done.")])
    Agent(model, plugins=[plugin]).run_sync("What does it mean?")
    return model.requests[1].messages[-1]


def test_the_installed_plugin_brings_the_glossary_and_fills_its_seam():
    assert look_up("HTTP 404", "http-terms").text == "HTTP 404: Not Found. Nothing matches the given URI."


def test_the_explanation_can_be_left_out():
    assert look_up("404", HttpTerms(explain=False)).text == "HTTP 404: Not Found."


def test_other_terms_are_left_to_others():
    assert "has no '999'" in look_up("999", "http-terms").text
