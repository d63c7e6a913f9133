//! Tasks' computers as pods, for a host that is itself a pod with its home on a persistent volume.
//!
//! A computer mounts its task's folder from that volume. All but its own home belongs to the host's pod, so the
//! cluster removes it if the host never comes back, and the host removes what is left when it does.

mod objects;

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams, WatchEvent, WatchParams,
    },
};
use serde_json::{Value, json};
use tieline_core::TaskId;

use self::objects::{HOST_LABEL, PORT};
use crate::{
    layout::Layout,
    policy::{MemoryLimit, Rules},
};

/// A group and a kind.
type ResourceKind = (&'static str, &'static str);
const POD: ResourceKind = ("", "Pod");
const SECRET: ResourceKind = ("", "Secret");
const CLAIM: ResourceKind = ("", "PersistentVolumeClaim");
const POLICY: ResourceKind = ("networking.k8s.io", "NetworkPolicy");

/// This timeout leaves time for a volume to be made and an image to be pulled.
const START_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);
/// A container that waits for one of these reasons seldom starts after more waiting.
const FATAL_WAITING_REASONS: [&str; 4] =
    ["ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerError"];

/// The namespace that the host runs in.
pub struct Cluster {
    client: Client,
    /// The host's pod, and its name.
    host: Value,
    name: String,
}

/// A folder on one of the host's volumes.
struct VolumeFolder {
    claim: String,
    path: PathBuf,
}

pub(crate) struct PodPlan {
    cluster: Cluster,
    name: String,
    image: String,
    memory: MemoryLimit,
    workspace: VolumeFolder,
}

fn api(client: &Client, (group, kind): ResourceKind) -> (Api<DynamicObject>, ApiResource) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    (Api::default_namespaced_with(client.clone(), &resource), resource)
}

/// Returns the API server's own message, which says what a role or a quota lacks.
fn reason(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!("{}", status.message),
        error => error.into(),
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Cluster {
    pub async fn find() -> Result<Self> {
        const HINT: &str = "pods are for a host that runs in one; see deploy/kubernetes/host";
        let name = std::env::var("TIELINE_POD").ok().with_context(|| format!("TIELINE_POD is not set: {HINT}"))?;
        let client = Client::try_default().await.with_context(|| format!("no Kubernetes cluster was found: {HINT}"))?;
        let host = api(&client, POD).0.get(&name).await.map_err(reason).context("the host cannot read its own pod")?;
        ensure!(host.metadata.labels.is_some(), "the host's pod needs a label, by which a network policy can name it");
        Ok(Self { client, host: json!(host), name })
    }

    fn volume_folder_of(&self, folder: &Path) -> Result<VolumeFolder> {
        let spec = &self.host["spec"];
        let place = |mount: &Value| {
            let within = folder.strip_prefix(mount["mountPath"].as_str()?).ok()?;
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"])?;
            let claim = volume["persistentVolumeClaim"]["claimName"].as_str()?.into();
            Some(VolumeFolder { claim, path: Path::new(mount["subPath"].as_str().unwrap_or_default()).join(within) })
        };
        let mounts = items(&spec["containers"]).flat_map(|container| items(&container["volumeMounts"]));
        let innermost = mounts.filter_map(place).min_by_key(|place| place.path.components().count());
        innermost.with_context(|| {
            format!("{} is on no persistent volume, so no pod can mount it; put TIELINE_HOME on one, and name a folder on it with `tieline agent folder DIR`", folder.display())
        })
    }

    pub(crate) fn plan(self, name: &str, workspace: &Path, rules: &Rules) -> Result<PodPlan> {
        let image = rules.image().context(
            "a pod needs an image that the cluster can pull; name it with `tieline agent allow DIR --image`",
        )?;
        let workspace = self.volume_folder_of(workspace)?;
        let memory = rules.memory.unwrap_or_default();
        Ok(PodPlan { cluster: self, name: name.to_lowercase(), image: image.into(), memory, workspace })
    }

    /// Has the cluster validate a computer's objects without making them.
    pub async fn check(self, layout: &Layout, rules: &Rules) -> Result<String> {
        let place = layout.place_of_folders(crate::policy::Policy::load(layout)?.folder.as_deref());
        let plan = self.plan(
            "tieline-doctor",
            &place.unwrap_or(layout.home().join("worktrees")).join(TaskId(1).to_string()),
            rules,
        )?;
        plan.create("", "", &PostParams { dry_run: true, ..PostParams::default() }).await?;
        Ok(format!("pods in the namespace {}, with the image {}", plan.cluster.client.default_namespace(), plan.image))
    }

    async fn delete(&self, kind: ResourceKind, name: &str) -> Result<()> {
        match api(&self.client, kind).0.delete(name, &DeleteParams::default()).await {
            Err(error) if !has_code(&error, 404) => Err(reason(error)),
            _ => Ok(()),
        }
    }

    /// Removes all but a computer's home. Its policy goes last, so that it never runs without one.
    async fn remove(&self, name: &str) -> Result<()> {
        self.delete(POD, name).await?;
        let gone = self.watch_pod(name, |pod| pod.is_none().then_some(()));
        tokio::time::timeout(DELETE_TIMEOUT, gone)
            .await
            .ok()
            .with_context(|| format!("the pod {name} is still stopping"))?;
        self.delete(SECRET, name).await?;
        self.delete(POLICY, name).await
    }

    pub(crate) async fn discard_home(&self, name: &str) -> Result<()> {
        self.delete(CLAIM, &name.to_lowercase()).await
    }

    /// Removes the computers that this host's pod has left. A policy is the first of their objects and the last.
    pub(crate) async fn remove_leftovers(&self) -> Result<()> {
        let ours = ListParams::default().labels(&format!("{HOST_LABEL}={}", self.name));
        for policy in api(&self.client, POLICY).0.list(&ours).await.map_err(reason)? {
            self.remove(&policy.metadata.name.unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Shows `check` a pod as it is and after each change, until `check` returns something. The watch outlasts the
    /// server's restarts.
    async fn watch_pod<T>(&self, name: &str, mut check: impl FnMut(Option<&Value>) -> Option<T>) -> T {
        let pods = api(&self.client, POD).0;
        let named = format!("metadata.name={name}");
        loop {
            let watched = async {
                let list = pods.list(&ListParams::default().fields(&named)).await.ok()?;
                if let Some(verdict) = check(list.items.first().map(|pod| &pod.data)) {
                    return Some(verdict);
                }
                let since = list.metadata.resource_version?;
                let mut changes = pin!(pods.watch(&WatchParams::default().fields(&named), &since).await.ok()?);
                loop {
                    let verdict = match changes.next().await?.ok()? {
                        WatchEvent::Added(pod) | WatchEvent::Modified(pod) => check(Some(&pod.data)),
                        WatchEvent::Deleted(_) => check(None),
                        WatchEvent::Bookmark(_) => None,
                        WatchEvent::Error(_) => return None,
                    };
                    if verdict.is_some() {
                        return verdict;
                    }
                }
            };
            match watched.await {
                Some(verdict) => return verdict,
                None => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }
}

fn reason_and_message(value: &Value) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|field| value[field].as_str());
    parts.collect::<Vec<_>>().join(": ")
}

impl PodPlan {
    async fn create(&self, token: &str, key: &str, params: &PostParams) -> Result<()> {
        let all = [(POLICY, self.policy()), (CLAIM, self.home()), (SECRET, self.secret(token, key)), (POD, self.pod())];
        for (kind, mut object) in all {
            let (api, resource) = api(&self.cluster.client, kind);
            object["apiVersion"] = resource.api_version.into();
            object["kind"] = resource.kind.into();
            match api.create(params, &serde_json::from_value(object)?).await {
                // The home is there from the task's last turn.
                Err(error) if kind == CLAIM && has_code(&error, 409) => {}
                made => drop(made.map_err(reason).with_context(|| format!("the cluster refused its {}", kind.1))?),
            }
        }
        Ok(())
    }

    /// Says why the pod has ended or cannot start, if that is so.
    fn failure_reason(&self, pod: Option<&Value>) -> Option<String> {
        let Some(pod) = pod else { return Some("its pod was deleted".into()) };
        let status = &pod["status"];
        let state = &status["containerStatuses"][0]["state"];
        match (&state["terminated"], state["waiting"]["reason"].as_str()) {
            (ended, _) if ended["reason"] == "OOMKilled" => Some(super::launch::out_of_memory(self.memory)),
            (ended, _) if ended.is_object() => {
                Some(format!("it exited with code {}. {}", ended["exitCode"], reason_and_message(ended)))
            }
            (_, Some(why)) if FATAL_WAITING_REASONS.contains(&why) => Some(reason_and_message(&state["waiting"])),
            _ => (status["phase"] == "Failed").then(|| format!("its pod failed. {}", reason_and_message(status))),
        }
    }

    /// Starts the pod, and returns its address once it is ready.
    pub async fn start(&self, token: &str, key: &str) -> Result<String> {
        self.cluster.remove(&self.name).await?;
        self.create(token, key, &PostParams::default()).await?;
        let mut waiting_for = String::new();
        let ready = self.cluster.watch_pod(&self.name, |pod| {
            if let Some(why) = self.failure_reason(pod) {
                return Some(Err(why));
            }
            let status = &pod?["status"];
            waiting_for = items(&status["conditions"])
                .filter(|condition| condition["status"] == "False")
                .map(reason_and_message)
                .collect::<Vec<_>>()
                .join("; ");
            items(&status["conditions"])
                .find(|condition| condition["type"] == "Ready" && condition["status"] == "True")?;
            status["podIP"].as_str()?.parse::<IpAddr>().ok().map(Ok)
        });
        match tokio::time::timeout(START_TIMEOUT, ready).await {
            Ok(Ok(address)) => Ok(format!("http://{}", SocketAddr::new(address, PORT))),
            Ok(Err(why)) => bail!(why),
            Err(_) => bail!("the pod {} was not ready in ten minutes. {waiting_for}", self.name),
        }
    }

    /// Waits for the pod to end by itself, and says why it did.
    pub async fn ended(&self) -> String {
        self.cluster.watch_pod(&self.name, |pod| self.failure_reason(pod)).await
    }

    pub async fn clean_up(&self) {
        if let Err(error) = self.cluster.remove(&self.name).await {
            tracing::warn!("{} was not removed; tieline tries again when it next starts: {error:#}", self.name);
        }
    }
}
