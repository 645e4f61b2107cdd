apiVersion: v2
name: berth
description: Keeps exclusive datasets apart and NICs within their bandwidth, as a webhook and a scheduler extender
type: application
# `make docs` writes both versions.
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0"
