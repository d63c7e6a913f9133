/** A Kubernetes control plane on loopback: etcd, the API server with RBAC and Pod Security, and the controllers. It has no node. */
import { spawn } from "node:child_process";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

import { certify } from "./tls.js";

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return port;
}

export class Cluster {
  server = "";

  /** @param {import("./site.js").Site} site */
  constructor(site) {
    this.site = site;
  }

  /** @param {import("./site.js").Site} site */
  static async start(site) {
    const [cluster, token] = [new Cluster(site), randomUUID()];
    const [etcd, peers, port] = [`http://127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`, await freePort()];
    cluster.server = `https://localhost:${port}`;
    await certify(site);
    await site.write("accounts.key", generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ type: "sec1", format: "pem" }).toString());
    await site.write("tokens.csv", `${token},admin,admin,system:masters\n`);
    const admin = await cluster.configure("admin", token, "default");

    cluster.#run("etcd", { "data-dir": "etcd", "listen-client-urls": etcd, "advertise-client-urls": etcd, "listen-peer-urls": peers });
    const server = cluster.#run("kube-apiserver", {
      "etcd-servers": etcd, "bind-address": "127.0.0.1", "advertise-address": "192.0.2.1", "endpoint-reconciler-type": "none", "secure-port": port,
      "tls-cert-file": "cert.pem", "tls-private-key-file": "key.pem", "token-auth-file": "tokens.csv", "authorization-mode": "RBAC",
      "service-account-key-file": "accounts.key", "service-account-signing-key-file": "accounts.key", "service-account-issuer": cluster.server,
      "service-cluster-ip-range": "10.96.0.0/24",
    });
    // It has only a probe to say that it is ready.
    while (!(await fetch(`${cluster.server}/readyz`).catch(() => null))?.ok) {
      if (server.exitCode !== null) throw new Error("the API server did not start");
      await setTimeout(200);
    }
    const controllers = "deployment,replicaset,statefulset,serviceaccount,garbagecollector,pvc-protection";
    cluster.#run("kube-controller-manager", { kubeconfig: admin, controllers, "leader-elect": false, "secure-port": 0 });
    return cluster;
  }

  /**
   * @param {string} program
   * @param {Record<string, unknown>} options
   */
  #run(program, options) {
    const child = spawn(program, Object.entries(options).map(([name, value]) => `--${name}=${value}`), { env: this.site.env, cwd: this.site.folder, stdio: "ignore" });
    const exited = once(child, "exit");
    this.site.cleanups.push(() => (child.kill("SIGKILL"), exited));
    return child;
  }

  /**
   * Writes a kubeconfig, and returns its path.
   * @param {string} name
   * @param {string} token
   * @param {string} namespace
   */
  async configure(name, token, namespace) {
    const cluster = { server: this.server, "certificate-authority": join(this.site.folder, "ca.pem") };
    const contexts = [{ name, context: { cluster: name, user: name, namespace } }];
    const config = { apiVersion: "v1", kind: "Config", "current-context": name, clusters: [{ name, cluster }], users: [{ name, user: { token } }], contexts };
    await this.site.write(`${name}.kubeconfig`, JSON.stringify(config));
    return join(this.site.folder, `${name}.kubeconfig`);
  }

  /**
   * @param {string} line Its words, which have no spaces of their own.
   * @param {unknown} [input]
   */
  kubectl(line, input) {
    return this.site.run("kubectl", ["--kubeconfig=admin.kubeconfig", ...line.split(" ")], JSON.stringify(input));
  }

  /**
   * Waits for a pod that `kubectl get` finds with these options.
   * @param {string} which
   * @param {(pod: any) => boolean} counts
   */
  async pod(which, counts = () => true) {
    const line = ["--kubeconfig=admin.kubeconfig", "get", "pods", ...which.split(" "), "--watch", "--output=jsonpath={@}{'\\n'}"];
    const watch = spawn("kubectl", line, { env: this.site.env, cwd: this.site.folder, stdio: ["ignore", "pipe", "inherit"] });
    this.site.cleanups.unshift(() => watch.kill());
    for await (const text of createInterface(watch.stdout)) {
      const pod = JSON.parse(text);
      if (counts(pod)) return watch.kill(), pod;
    }
  }
}
