"""The state machine of one response. It does no I/O.

`transitions.Turn` is its only writer. `reader` parses tokens, `legs` and `probes` plan, the
policies advise, and `handover` makes a whole turn one leg where the engine can write the cut.

    Opening    -> Thinking at a start marker, Answering at other text, Choosing if it is skipped
    Thinking   -> Choosing at the end marker or after a cut, Settling if a cut splits a character
                  or a marker, Probing where a probe is due, Drafting at a call's opener
    Settling   -> Choosing
    Probing    -> Thinking if it is rejected, Choosing if it is kept, Done if it is the reply
    Drafting   -> Thinking if more thought follows, Done at the end of the turn
    Choosing   -> Answering, Calling, Constrained under a grammar, or Thinking once more
    Answering <-> Calling

Any phase leads to Done when the turn ends or `max_tokens` is spent.

A budget passes through four types. `Wishes` are what the client sent, `Terms` fill their gaps from
the settings, `Limits` turn them into tokens, and the `Brief` adds policies, prompt and grammar.
"""
