"""A real saga on a real worker calls a guarded service, which has a database of its own."""

import socket

from werkzeug import Request, Response

from tests.guard.receivers.service import running
from tests.support.browser import serving
from tests.support.database import unique_name
from tests.support.provider import PATIENCE


def losing_first_replies(service, replies):
    """A proxy that hangs up instead of passing on the first reply to each POST."""

    @Request.application
    def proxy(request):
        reply = service.call(
            request.path, method=request.method, data=request.data, headers=dict(request.headers)
        )
        replies.setdefault(request.path, []).append(reply)
        if request.method == "POST" and len(replies[request.path]) == 1:
            request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return Response(reply.content, reply.status_code)

    return serving(proxy)


def test_a_cancellation_whose_reply_is_lost_refunds_once_and_succeeds(deploy, postgres, tmp_path):
    sender = deploy("tests.apps.guard_sender")
    sender.worker(wait=False)
    ledger, replies = sender.ledger(), {}
    with (
        running("flask", postgres.create_database(unique_name("shipping")), tmp_path) as service,
        losing_first_replies(service, replies) as url,
    ):
        run = sender.start("checkout", ledger, url).wait(PATIENCE)

        assert run.state == "compensated"
        assert service.effects() == ["book", "refund 4.90", "email"]

    # The booking had one attempt, so it was verify that found it.
    [booking], [lost, retry] = replies["/shipments"], replies["/cancellations"]
    assert run.result(sender.app.book) == booking.json()["id"]
    assert (retry.status_code, retry.json()) == (200, {"cancelled": booking.json()["id"]})
    assert retry.content == lost.content
