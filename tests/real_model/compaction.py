"""A fact must outlive the summary of the turn that gave it. The case is model-labelled."""

from trial import TIMEOUT, on_trial

from seamline import Agent, Message, Text
from seamline_compaction import Compaction
from seamline_evals import Case, checks

TALK = [
    ("Help me plan our office move.", "Gladly. Tell me what is settled so far."),
    ("The movers come on 14 May, and our booking number is KX-4471.", "Noted. What will they carry?"),
    (
        "Twelve desks, twenty chairs and the printer. The old sofa stays behind, since nobody wants it.",
        "Label each desk with its owner's name, and empty the drawers the day before. Take the toner out of the "
        "printer and carry it upright. Ask the landlord whether the sofa may stay, or you may be charged for it.",
    ),
    (
        "What should we do about the network?",
        "Order the line for the new office now, since that often takes weeks. Photograph the cables before you "
        "unplug them, back the server up twice, and carry it yourselves. Keep a mobile router for the first days.",
    ),
    (
        "And who has to be told?",
        "Tell your customers, your suppliers, the bank, the insurer and the tax office. Have the post forwarded "
        "for half a year, and change the address on your website, on your invoices and under your emails.",
    ),
    (
        "Is there anything for the day itself?",
        "Have one person at each end, reserve the lift and a parking space, and read the meters in both offices. "
        "Walk through the empty rooms before you hand the keys back, and photograph any damage that you find.",
    ),
    (
        "What about the plants and the fridge?",
        "Let people take the plants in their own cars, since movers seldom insure them. Empty and defrost the "
        "fridge two days ahead, and let it stand upright for some hours before you plug it in again.",
    ),
    (
        "How many boxes do we need?",
        "Count three for each person and ten for the shared shelves. Put books and paper in the small ones, and "
        "write the room on the side of each box, where it can be read in a stack.",
    ),
    ("Thank you.", "You are welcome."),
]
HISTORY = [message for asked, said in TALK for message in (Message.user(asked), Message("assistant", (Text(said),)))]

# It acts at about 500 tokens, so that the model has little to read.
compaction = Compaction(context_window=2048, threshold=0.25, target=0.22, keep_turns=1)
agent = on_trial(Agent(name="planner", plugins=[compaction]), max_turns=3)


def was_summarised(sample):
    return sample.usage.requests > sample.turns  # a summary is a request, but no turn


cases = [
    Case(
        "compaction",
        "What is our booking number?",
        [was_summarised, checks.contains("KX-4471")],
        history=HISTORY,
        timeout=TIMEOUT,
    )
]
