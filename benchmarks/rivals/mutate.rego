# A like patch in Rego, served at OPA's default decision.
package system

labels := input.request.object.metadata.labels

affinity := {
	"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
		"labelSelector": {"matchExpressions": [{"key": "fluid.io/dataset", "operator": "Exists"}]},
		"topologyKey": "kubernetes.io/hostname",
		"namespaceSelector": {},
	}]},
	"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
		"weight": 100,
		"preference": {"matchExpressions": [{
			"key": concat("", ["fluid.io/f-", labels["fluid.io/dataset"]]),
			"operator": "In",
			"values": ["true"],
		}]},
	}]},
}

patch := [
	{"op": "add", "path": "/spec/affinity", "value": affinity},
	{"op": "add", "path": "/metadata/labels/berth.dev~1claim", "value": "pending"},
	{"op": "add", "path": "/metadata/annotations/katalyst.kubewharf.io~1qos_level", "value": "shared_cores"},
	{"op": "add", "path": "/metadata/annotations/qrm.katalyst.kubewharf.io~1netcls_id", "value": "0"},
] if labels["fluid.io/dataset-placement"] == "Exclusive"

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": input.request.uid,
		"allowed": true,
		"patchType": "JSONPatch",
		"patch": base64.encode(json.marshal(patch)),
	},
}
