"""Add the Octavia endpoint and a non-admin user. Usage: KEYSTONE_URL OCTAVIA_URL"""
import json
import sys
import urllib.request
from typing import Any

keystone, octavia = sys.argv[1:]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
headers = {"Content-Type": "application/json"}


def call(method: str, path: str, body: Any = None) -> Any:
    data = json.dumps(body).encode() if body else None
    return opener.open(urllib.request.Request(keystone + path, data, headers, method=method))


def create(kind: str, **fields: str) -> Any:
    return json.load(call("POST", f"/{kind}s", {kind: fields}))[kind]["id"]


admin = {"name": "admin", "domain": {"id": "default"}}
headers["X-Auth-Token"] = call("POST", "/auth/tokens", {"auth": {
    "identity": {"methods": ["password"], "password": {"user": {**admin, "password": "test-only"}}},
    "scope": {"project": admin}}}).headers["X-Subject-Token"]

service = create("service", name="octavia", type="load-balancer")
create("endpoint", service_id=service, interface="public", region_id="RegionOne", url=octavia)
project = create("project", name="demo", domain_id="default")
user = create("user", name="demo", domain_id="default", password="test-only")
role = create("role", name="load-balancer_member")
call("PUT", f"/projects/{project}/users/{user}/roles/{role}")
