"""Reads a kubeconfig with the kubernetes package, and covers the points where that differs from kubectl."""

import asyncio
import ipaddress
import logging
import urllib.request
from contextlib import suppress
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from kubernetes.aio.client import Configuration
from kubernetes.aio.config import kube_config

from webhook.domain.objects import Json

EXEC_SECONDS = 30


class Loaded(NamedTuple):
    settings: Any
    headers: tuple[tuple[str, str], ...]
    proxy: str | None
    context: str
    namespace: str


class Kubeconfig:
    def __init__(self, paths: str, context: str | None) -> None:
        self._paths, self._context = paths, context
        self._files: Json = {}
        self._loader: Any = None

    async def load(self) -> Loaded:
        merged = kube_config.KubeConfigMerger(self._paths)
        # kubectl takes the first current-context, and the library the last. Once chosen, the context never changes.
        named = (file.get("current-context") for file in merged.config_files.values())
        self._context = name = self._context or next(filter(None, named), None)
        if not name:
            raise ValueError("no current-context is set; give --context")
        if merged.config_saved != self._files:  # Otherwise keep the loader, which remembers a plug-in's token.
            self._loader = kube_config.KubeConfigLoader(merged.config, active_context=name, config_base_path=None)
            self._files = merged.config_saved
        context = self._loader.current_context["context"]
        user, cluster = self._entry("user", context.get("user")), self._entry("cluster", context["cluster"])
        settings = await self._authenticate(user)
        token = settings.api_key.get("BearerToken", "").strip()
        headers = [*[("Authorization", token)] * bool(token), *_impersonation(user)]
        return Loaded(settings, tuple(headers), _proxy(cluster, settings.host), name, context.get("namespace") or "")

    def _entry(self, kind: str, name: str | None) -> Json:
        entries = (entry for file in self._files.values() for entry in file.get(f"{kind}s") or ())
        return next((entry.get(kind) or {} for entry in entries if entry["name"] == name), {})

    async def _authenticate(self, user: Json) -> Any:
        plugin, settings = user.get("exec") or {}, Configuration()
        advice = "Berth cannot show a plug-in's prompts, so log in with kubectl first"
        if plugin.get("interactiveMode") == "Always":
            raise ValueError(f"the exec plug-in {plugin.get('command')} is interactive; {advice}")
        # The library only logs a plug-in's failure, and would then send anonymous requests.
        logged = BufferingHandler(capacity=100)
        logged.setLevel(logging.ERROR)
        kube_config.logger.addHandler(logged)
        try:
            await asyncio.wait_for(self._loader.load_and_set(settings), EXEC_SECONDS)
        except TimeoutError:
            raise ValueError(f"no credentials after {EXEC_SECONDS} s; {advice}") from None
        finally:
            kube_config.logger.removeHandler(logged)
        if plugin and logged.buffer:
            raise ValueError(f"the exec plug-in {plugin.get('command')} failed: {logged.buffer[0].getMessage()}")
        return settings


def _impersonation(user: Json) -> list[tuple[str, str]]:
    headers = [
        (header, user[key])
        for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid"))
        if user.get(key)
    ]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    extra = user.get("as-user-extra") or {}
    return headers + [(f"Impersonate-Extra-{quote(key, safe='')}", each) for key in extra for each in extra[key]]


def _proxy(cluster: Json, server: str) -> str | None:
    url = urlsplit(server)
    proxy = cluster.get("proxy-url")
    if not proxy and not _is_exempt(url.hostname or "", url.netloc):
        proxy = urllib.request.getproxies_environment().get(url.scheme)
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if urlsplit(proxy).scheme not in ("http", "https"):
        raise ValueError(f"a {urlsplit(proxy).scheme} proxy is not supported; use an HTTP proxy, or `kubectl proxy`")
    return str(proxy)


def _is_exempt(host: str, host_and_port: str) -> bool:
    """As in Go: loopback is never proxied, and NO_PROXY may list networks."""
    proxies = urllib.request.getproxies_environment()
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback:
            return True
        for item in proxies.get("no", "").split(","):
            with suppress(ValueError):
                if address in ipaddress.ip_network(item.strip(), strict=False):
                    return True
    return host == "localhost" or bool(urllib.request.proxy_bypass(host_and_port))
