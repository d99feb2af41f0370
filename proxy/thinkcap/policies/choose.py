"""The list of policies, and when each applies."""

from thinkcap.config.terms import Terms
from thinkcap.model.script import Script
from thinkcap.policies.budget import Budget
from thinkcap.policies.counting import Counting
from thinkcap.policies.deadline import Deadline
from thinkcap.policies.floor import Floor
from thinkcap.policies.grace import Grace
from thinkcap.policies.loop import Loop
from thinkcap.policies.repeated_calls import RepeatedCalls
from thinkcap.policies.reply_loop import ReplyLoop
from thinkcap.turn.policy import Policy
from thinkcap_backends.text.vocabulary import Vocabulary


def policies_for(terms: Terms, script: Script | None, vocabulary: Vocabulary) -> list[Policy]:
    """New ones for one turn. If several ask for a cut at once, the first names the reason."""
    policies = [
        Budget(),
        Grace() if terms.grace else None,
        Floor(len(script.nudge.ids)) if terms.floor and script else None,
        Loop() if terms.loop else None,
        # Honest work can look like these three, so they have to be asked for.
        *((Counting(vocabulary), ReplyLoop(), RepeatedCalls()) if terms.loop == "all" else ()),
        Deadline(terms.deadline) if terms.deadline is not None else None,
    ]
    return [policy for policy in policies if policy]
