"""Run Octavia's own API and its own amphora-v2 worker in one process.

Usage: /usr/bin/python3 serve_octavia.py STATE_DIR

The worker does not start a job while STATE_DIR/hold exists, so a test can keep
a load balancer in PENDING_* for as long as it likes.
"""
import os
import sys
import threading
import time
from typing import Any
from wsgiref import simple_server

import oslo_messaging
from oslo_config import cfg

from octavia.api import app as api_app
from octavia.common import constants, rpc
from octavia.db import api as db_api
from octavia.db import base_models, models

state = sys.argv[1]
app = api_app.setup_app(argv=["octavia", "--config-file", state + "/octavia.conf"])

# The schema comes from the models instead of the migrations, which leaves the
# enum tables empty. Fill the ones a TCP load balancer refers to.
engine = db_api.get_engine()
base_models.BASE.metadata.create_all(engine)
for model, names in {
    models.ProvisioningStatus: constants.SUPPORTED_PROVISIONING_STATUSES,
    models.OperatingStatus: constants.SUPPORTED_OPERATING_STATUSES,
    models.Protocol: constants.SUPPORTED_PROTOCOLS,
    models.Algorithm: constants.SUPPORTED_LB_ALGORITHMS,
    models.HealthMonitorType: constants.SUPPORTED_HEALTH_MONITOR_TYPES,
    models.LBTopology: constants.SUPPORTED_LB_TOPOLOGIES,
    models.AmphoraRoles: constants.SUPPORTED_AMPHORA_ROLES,
    models.ClientAuthenticationMode: constants.SUPPORTED_CLIENT_AUTH_MODES,
}.items():
    engine.execute(model.__table__.insert(), [{"name": n} for n in set(names)])

# SQLite has one writer, so API requests and worker jobs take turns.
turn = threading.Lock()

from octavia.controller.queue.v2 import endpoints  # noqa: E402 (reads the config on import)


class Worker:
    target = endpoints.Endpoints.target
    real = endpoints.Endpoints()

    def __getattr__(self, name: str) -> Any:
        job = getattr(self.real, name)

        def run(*args: Any, **kwargs: Any) -> Any:
            while os.path.exists(state + "/hold"):
                time.sleep(0.05)
            with turn:
                return job(*args, **kwargs)
        return run


def serve(environ: Any, start_response: Any) -> list[bytes]:
    with turn:
        return list(app(environ, start_response))


topic = oslo_messaging.Target(topic=constants.TOPIC_AMPHORA_V2, server=cfg.CONF.host)
rpc.get_server(topic, [Worker()]).start()
api = cfg.CONF.api_settings
simple_server.make_server(api.bind_host, api.bind_port, serve).serve_forever()
