/** `deploy/kubernetes` and computers as pods, on a real API server. No kubelet runs: Podman starts a pod's container as its spec says. */
import assert from "node:assert/strict";
import { chmod, cp, mkdir } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { App } from "./support/app.js";
import { Cluster } from "./support/cluster.js";
import { Containers } from "./support/containers.js";
import { ROOT, Site } from "./support/site.js";

const HERE = "--namespace=tieline-host";
const COMPUTERS = `${HERE} --selector=app.kubernetes.io/name=tieline-computer`;
const ADDRESS = `127.3.0.${(process.pid % 250) + 1}`;

/**
 * @param {Cluster} cluster
 * @param {any} pod
 * @param {object} status
 */
async function report(cluster, pod, status) {
  await cluster.site.write("status.json", JSON.stringify({ status }));
  await cluster.kubectl(`patch pod ${pod.metadata.name} ${HERE} --subresource=status --patch-file=status.json`);
}

/**
 * @param {Cluster} cluster
 * @param {any} pod
 */
async function runAsAKubelet(cluster, pod) {
  const [{ site }, { name }, { securityContext: user, containers: [container], volumes }] = [cluster, pod.metadata, pod.spec];
  const { data } = JSON.parse(await cluster.kubectl(`get secret ${name} ${HERE} --output=json`));
  await site.write("secret/empty", "");
  await mkdir(join(site.folder, name), { recursive: true });
  await chmod(join(site.folder, name), 0o777);
  const folders = { "home-host-0": site.home, [name]: join(site.folder, name), undefined: join(site.folder, "secret") };
  const mounts = container.volumeMounts.flatMap(({ name, mountPath, subPath = "", readOnly }) => {
    const { emptyDir, persistentVolumeClaim } = volumes.find((it) => it.name === name);
    return emptyDir ? [] : `--volume=${join(folders[persistentVolumeClaim?.claimName], subPath)}:${mountPath}:${readOnly ? "ro" : "rw"}`;
  });
  const variables = container.env.map(({ name, value, valueFrom }) => `--env=${name}=${value ?? atob(data[valueFrom.secretKeyRef.key])}`);
  const limits = [`--user=${user.runAsUser}:${user.runAsGroup}`, `--cap-drop=${container.securityContext.capabilities.drop}`, "--security-opt=no-new-privileges"];
  const removeContainer = () => site.run("podman", ["rm", "--force", "--ignore", "--time=0", name]);
  site.cleanups.unshift(removeContainer);
  await removeContainer();
  await site.start("podman", ["run", "--rm", "--name", name, `--publish=${ADDRESS}:8787:8787`, ...limits, ...variables, ...mounts, container.image]);
  await report(cluster, pod, { phase: "Running", podIP: ADDRESS, podIPs: [{ ip: ADDRESS }], conditions: [{ type: "Ready", status: "True" }] });
}

test("the manifests and a task's pod pass Pod Security, and the pod is cleared however it ends", { timeout: 1_500_000 }, async (t) => {
  const site = await Site.create(t);
  const [{ image }, cluster] = await Promise.all([Containers.create(site), Cluster.start(site)]);
  await cp(join(ROOT, "deploy/kubernetes"), join(site.folder, "deploy"), { recursive: true });
  const patch = JSON.stringify([{ op: "replace", path: "/spec/template/spec/containers/0/volumeMounts/0/mountPath", value: site.home }]);
  await site.write("deploy/kustomization.yaml", JSON.stringify({ resources: ["hub", "host"], patches: [{ target: { kind: "StatefulSet" }, patch }] }));
  await cluster.kubectl("apply --warnings-as-errors --kustomize deploy");
  await cluster.pod("--namespace=tieline");
  await cluster.pod(HERE);
  await assert.rejects(cluster.kubectl(`run plain --image=any ${HERE}`), /violates PodSecurity "restricted/);
  await cluster.kubectl(`create ${HERE} --filename=-`, { apiVersion: "v1", kind: "Binding", metadata: { name: "host-0" }, target: { kind: "Node", name: "node" } });

  // The host runs here, with the role and the name of that pod.
  site.env.KUBECONFIG = await cluster.configure("host", await cluster.kubectl(`create token host ${HERE}`), "tieline-host");
  await site.allowScripted();
  await site.tieline("agent", "allow", site.repo, "--computer", "kubernetes", "--image", image, "--check", "id -u; cat README.md .git; touch ~/mine");
  await assert.rejects(site.tieline("doctor"), (/** @type {any} */ error) => /TIELINE_POD is not set/.test(error.stdout));
  site.env.TIELINE_POD = "host-0";
  const app = new App();
  const hub = await app.start(site);
  assert.match(await site.tieline("doctor"), /pods in the namespace tieline-host/);
  const left = (kinds = "pods,secrets,networkpolicies") => cluster.kubectl(`get ${kinds} ${COMPUTERS} --output=name`);
  const gone = () => cluster.kubectl(`wait --for=delete pods,secrets,networkpolicies ${COMPUTERS} --timeout=120s`);

  await app.call("host_request", { text: "@sh echo new > file" });
  const first = await cluster.pod(COMPUTERS);
  const policy = JSON.parse(await cluster.kubectl(`get networkpolicy ${first.metadata.name} ${HERE} --output=json`)).spec;
  assert.equal(policy.ingress[0].from[0].podSelector.matchLabels["statefulset.kubernetes.io/pod-name"], "host-0");
  await runAsAKubelet(cluster, first);
  // The check gets another pod, on the folder that holds the commit.
  await runAsAKubelet(cluster, await cluster.pod(COMPUTERS, (pod) => pod.metadata.uid !== first.metadata.uid));
  assert.equal((await app.next("completed")).evidence.check.output, "1000\nAn app\n");
  await gone();
  assert.equal(await left("pods,secrets,networkpolicies,pvc"), `persistentvolumeclaim/${first.metadata.name}`);

  for (const [state, reason] of /** @type {[object, RegExp][]} */ ([
    [{ waiting: { reason: "ImagePullBackOff", message: "no such image" } }, /ImagePullBackOff: no such image/],
    [{ terminated: { reason: "OOMKilled", exitCode: 137 } }, /uses up its 4g of memory/],
  ])) {
    await app.call("host_followup", { task: "T-001", text: String(reason) });
    await report(cluster, await cluster.pod(COMPUTERS), { containerStatuses: [{ name: "computer", image, imageID: "", ready: false, restartCount: 0, state }] });
    assert.match((await app.next("failed")).text, reason);
    assert.equal(await left(), "");
  }
  await site.tieline("agent", "prune", "--force");
  await cluster.kubectl(`wait --for=delete pvc ${COMPUTERS} --timeout=120s`);

  // What a crash leaves is removed when the host is back, or else by the cluster along with the host's pod.
  await app.call("host_request", { text: "Again" });
  const orphan = await cluster.pod(COMPUTERS);
  await hub.kill();
  const again = await app.start(site);
  await cluster.pod(COMPUTERS, (pod) => pod.metadata.uid !== orphan.metadata.uid);
  await again.kill();
  await cluster.kubectl(`delete pod host-0 ${HERE} --force`);
  await gone();
  assert.equal(await left(), "");
});
