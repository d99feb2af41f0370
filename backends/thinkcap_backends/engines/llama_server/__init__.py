"""llama-server, driven over token ids. Start reading at `seat.ServerSeat.generate`.

An ordinary turn is one request, in which the server's own budget sampler writes the cut:

    prompt <think> t1 ... t128 wrap-up </think> answer or call
                   |-counted-| |----forced----| |one grammar-|

Any other turn has gaps between its requests, in which its slot is idle. Samplers start afresh with
each request: penalties see all earlier ids, but Mirostat's estimate starts again. The control
route is the server's way to end a running request's thinking, which old builds lack.

    server, connect, survey, habits   recognize it, and learn its vocabulary and its cache
    engine, cells                     give a turn a seat, and say who leaves a full context
    seat, fields, pacing, choices     turn a leg into requests
    state, traffic, likeness          hold a newcomer back while a similar turn is in a gap
    primers, checkpoints              leave the checkpoints that the chat route would
    hang_ups, crash_guard             make it safe to send a turn's next request
    ending, drain                     set up the sampler, to write the cut or only to stop
    stream, recovery                  read events into ids
    projector                         spell ids as text, where the server takes nothing else
    client, native                    the routes, and the server's own chat route
"""
