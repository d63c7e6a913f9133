/** https on loopback, under a certificate authority that a test makes and that only its own site trusts. */
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { request } from "node:http";
import { createServer } from "node:https";
import { join } from "node:path";
import tls from "node:tls";

/**
 * Has the site's hub and this process trust a new authority, and returns a certificate of its for these names.
 * @param {import("./site.js").Site} site
 */
export async function certify(site, names = ["localhost"]) {
  const make = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"];
  await site.run("openssl", [...make, "-subj", "/CN=Test authority", "-keyout", "ca.key", "-out", "ca.pem"]);
  const leaf = ["-addext", `subjectAltName=DNS:${names.join(",DNS:")}`, "-addext", "basicConstraints=CA:FALSE", "-CA", "ca.pem", "-CAkey", "ca.key"];
  await site.run("openssl", [...make, ...leaf, "-subj", "/CN=localhost", "-keyout", "key.pem", "-out", "cert.pem"]);
  const [ca, key, cert] = await Promise.all(["ca.pem", "key.pem", "cert.pem"].map((name) => readFile(join(site.folder, name), "utf8")));
  site.env.SSL_CERT_FILE = join(site.folder, "ca.pem");
  tls.setDefaultCACertificates([ca]);
  return { key, cert };
}

/**
 * @param {import("./site.js").Site} site
 * @param {import("node:https").ServerOptions} certificate
 * @param {import("node:http").RequestListener} listener
 * @returns {Promise<string>} Its origin.
 */
export async function serveTls(site, certificate, listener) {
  const server = createServer(certificate, listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  site.cleanups.push(() => (server.closeAllConnections(), server.close()));
  return `https://localhost:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

/**
 * A reverse proxy, through which every request comes from loopback, as through a tunnel.
 * @param {() => { url: string, headers?: Record<string, string> }} target
 * @returns {import("node:http").RequestListener}
 */
export const proxyTo = (target) => (incoming, outgoing) => {
  const { url, headers } = target();
  const onward = request(`${url}${incoming.url}`, { method: incoming.method, headers: { ...incoming.headers, ...headers } }, (answer) => {
    answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers));
  });
  incoming.pipe(onward.on("error", () => outgoing.writeHead(502).end()));
};
