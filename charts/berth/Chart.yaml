apiVersion: v2
name: berth
description: Keeps exclusive datasets apart and NICs within their bandwidth, as a webhook and a scheduler extender
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
