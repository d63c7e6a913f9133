//! The Kubernetes objects that make one computer. They meet the Pod Security standard `restricted`.

use serde_json::{Value, json};

use super::PodPlan;
use crate::computer::launch::{SCREEN, WORKSPACE};

pub(super) const PORT: u16 = 8787;
/// This label's value is the name of the host's pod.
pub(super) const HOST_LABEL: &str = "tieline/host";
const COMPUTER_LABEL: &str = "tieline/computer";
const HOME_SIZE: &str = "10Gi";
/// The networks that a cluster and its cloud's own services are on.
const PRIVATE: [&str; 5] = ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"];

impl PodPlan {
    fn metadata(&self) -> Value {
        let labels = json!({ "app.kubernetes.io/name": "tieline-computer", HOST_LABEL: self.cluster.name, COMPUTER_LABEL: self.name });
        json!({ "name": self.name, "labels": labels })
    }

    /// Returns the metadata for an object that the cluster is to remove with the host's pod.
    fn tied_metadata(&self) -> Value {
        let mut metadata = self.metadata();
        let host = &self.cluster.host["metadata"];
        metadata["ownerReferences"] =
            json!([{ "apiVersion": "v1", "kind": "Pod", "name": host["name"], "uid": host["uid"] }]);
        metadata
    }

    pub(super) fn home(&self) -> Value {
        let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": HOME_SIZE } } });
        json!({ "metadata": self.metadata(), "spec": spec })
    }

    pub(super) fn secret(&self, token: &str, key: &str) -> Value {
        json!({ "metadata": self.tied_metadata(), "stringData": { "token": token, "key": key, "empty": "" } })
    }

    /// Returns a network policy that allows ingress only from the host, and egress only to DNS and the internet.
    pub(super) fn policy(&self) -> Value {
        let host = json!({ "podSelector": { "matchLabels": self.cluster.host["metadata"]["labels"] } });
        let internet = json!([{ "ipBlock": { "cidr": "0.0.0.0/0", "except": PRIVATE } }]);
        let dns = json!([{ "port": 53, "protocol": "UDP" }, { "port": 53, "protocol": "TCP" }]);
        let spec = json!({
            "podSelector": { "matchLabels": { COMPUTER_LABEL: self.name } },
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{ "from": [host], "ports": [{ "port": PORT }] }],
            "egress": [{ "to": internet }, { "ports": dns }],
        });
        json!({ "metadata": self.tied_metadata(), "spec": spec })
    }

    pub(super) fn pod(&self) -> Value {
        let secret = |name: &str, key: &str| json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": self.name, "key": key } } });
        let host = &self.cluster.host["spec"];
        let memory = format!("{}Mi", self.memory.0);
        let container = json!({
            "name": "computer",
            "image": self.image,
            "env": [
                secret("TIELINE_COMPUTER_TOKEN", "token"),
                secret("TIELINE_COMPUTER_KEY", "key"),
                { "name": "TIELINE_COMPUTER_SCREEN", "value": SCREEN },
                { "name": "TIELINE_COMPUTER_SUPERVISED", "value": "1" },
            ],
            "ports": [{ "containerPort": PORT }],
            "readinessProbe": { "httpGet": { "path": "/health", "port": PORT }, "periodSeconds": 2, "timeoutSeconds": 5 },
            "resources": { "requests": { "cpu": "250m", "memory": "512Mi" }, "limits": { "memory": memory } },
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                { "name": "home", "mountPath": "/home/agent" },
                { "name": "host", "mountPath": WORKSPACE, "subPath": self.workspace.path },
                // This mount hides the file that leads to git's folder, which whoever runs git in the folder would
                // follow.
                { "name": "empty", "mountPath": format!("{WORKSPACE}/.git"), "subPath": "empty", "readOnly": true },
                { "name": "shm", "mountPath": "/dev/shm" },
            ],
        });
        // The host's volume may be one that only a single node can mount.
        let node =
            json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [host["nodeName"]] }] });
        let spec = json!({
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": super::super::STOP_TIMEOUT.as_secs(),
            "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [node] } } },
            "tolerations": host["tolerations"],
            "imagePullSecrets": host["imagePullSecrets"],
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 1000,
                "runAsGroup": 1000,
                "fsGroup": 1000,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "containers": [container],
            "volumes": [
                { "name": "home", "persistentVolumeClaim": { "claimName": self.name } },
                { "name": "host", "persistentVolumeClaim": { "claimName": self.workspace.claim } },
                { "name": "empty", "secret": { "secretName": self.name, "items": [{ "key": "empty", "path": "empty" }] } },
                { "name": "shm", "emptyDir": { "medium": "Memory", "sizeLimit": "1Gi" } },
            ],
        });
        json!({ "metadata": self.tied_metadata(), "spec": spec })
    }
}
