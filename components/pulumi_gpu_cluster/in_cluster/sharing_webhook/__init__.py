"""A mutating webhook that writes explicit resource requests into the teams' Jobs, StatefulSets and pods.

It works around a bug in Kueue. From 0.17.5, a Kueue that restarts counts a running Job's place on its node by the
template's requests alone. Most Jobs give their GPUs only as a limit, so Kueue would put new work on full nodes. With no
request at all, 0.17.8 crashes. 0.19.2 still has the bug.

Delete this folder, `addons/sharing/webhook.py` and `rehearsal/programs/sharing_webhook.py` once the oldest Kueue that
`sharing` accepts counts such Jobs correctly after a restart, and does not crash. Keep `CertificateProvider`
importable, since stored states name it.
"""
