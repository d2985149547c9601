"""A real admission webhook on loopback, which hangs or fails for one namespace."""

import asyncio
import base64
import ssl

from aiohttp import web

from gpuyard.kube import Resource

CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    False,
)
NAME = "broken.example.com"


class Webhook:
    def __init__(self, cluster):
        self._cluster, self._sandbox = cluster, cluster.sandbox
        self._installed = False
        self._asked = 0
        self.fault = lambda review: None
        """Gives None, "hang", "fail" or the seconds to wait, for an AdmissionRequest."""
        self.hanging = 0

    def __enter__(self):
        self._sandbox.call(self._start())
        return self

    def __exit__(self, *_):
        self.fault = lambda review: None
        if self._installed:
            self._cluster.delete(CONFIGURATIONS, "broken")
            self._cluster.wait(lambda: not self._in_force())
        self._sandbox.call(self._runner.cleanup())

    def install(self, namespace, *resources, operations=("CREATE",), timeout=10):
        """Returns once the API server calls it."""
        self._namespace, self._installed = namespace, True
        every = {"apiGroups": ["*"], "apiVersions": ["*"]}
        hook = {
            "name": NAME,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": timeout,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [
                every | {"resources": resources, "operations": operations},
                every | {"resources": ["configmaps"], "operations": ["CREATE"]},
            ],
            "clientConfig": {
                "url": "https://{}:{}/".format(*self._runner.addresses[0]),
                "caBundle": base64.b64encode((self._sandbox.directory / "ca.crt").read_bytes()).decode(),
            },
        }
        body = {"metadata": {"name": "broken"}, "webhooks": [hook]}
        self._sandbox.call(self._sandbox.kube.create(CONFIGURATIONS, body))
        self._cluster.wait(self._in_force)

    def _in_force(self):
        before, path = self._asked, f"/api/v1/namespaces/{self._namespace}/configmaps"
        probe = {"metadata": {"name": "probe"}}
        self._sandbox.call(self._sandbox.kube.request("POST", path, probe, params={"dryRun": "All"}))
        return self._asked > before

    async def _start(self):
        directory, tls = self._sandbox.directory, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(directory / "server.crt", directory / "server.key")
        app = web.Application(client_max_size=10**7)
        app.router.add_post("/", self._review)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()

    async def _review(self, request):
        review = await request.json()
        asked = review.pop("request")
        if asked["kind"]["kind"] == "ConfigMap":
            self._asked += 1
        elif (fault := self.fault(asked)) == "fail":
            return web.Response(status=500, text="out of order")
        elif fault:
            self.hanging += 1
            try:
                await asyncio.sleep(60 if fault == "hang" else fault)
            finally:
                self.hanging -= 1
        return web.json_response(review | {"response": {"uid": asked["uid"], "allowed": True}})
