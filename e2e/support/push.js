/** A stand-in for a browser maker's push service. It checks each request as RFC 8030 and RFC 8292 say, with `jose`. */
import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import { buffer } from "node:stream/consumers";

import { importJWK, jwtVerify } from "jose";

import { serveTls } from "./tls.js";

/** @typedef {{ path: string, headers: import("node:http").IncomingHttpHeaders, body: Buffer }} Push */

/**
 * @param {import("./site.js").Site} site
 * @param {import("node:https").ServerOptions} certificate
 */
export async function servePush(site, certificate) {
  const arrivals = new EventEmitter();
  const pushes = on(arrivals, "push");
  /** @type {number[]} The statuses of the next answers, before it goes back to 201. */
  const statuses = [];
  const origin = await serveTls(site, certificate, async (request, response) => {
    const body = await buffer(request);
    response.writeHead(statuses.shift() ?? 201, { "retry-after": "0" }).end();
    arrivals.emit("push", { path: request.url, headers: request.headers, body });
  });

  /**
   * Returns the next push, which has to be signed with this key.
   * @param {string} key In base64url.
   * @returns {Promise<Push>}
   */
  async function next(key) {
    const [push] = (await pushes.next()).value ?? assert.fail("the push service has closed");
    const [, token, named] = /^vapid t=(\S+), k=(\S+)$/.exec(push.headers.authorization) ?? [];
    assert.equal(named, key);
    const point = Buffer.from(key, "base64url");
    const [x, y] = [point.subarray(1, 33), point.subarray(33)].map((part) => part.toString("base64url"));
    const { payload } = await jwtVerify(token, await importJWK({ kty: "EC", crv: "P-256", x, y }, "ES256"), { audience: origin, requiredClaims: ["exp", "sub"] });
    assert.ok(Number(payload.exp) < Date.now() / 1000 + 24 * 3600 && push.body.length <= 4096 && Number(push.headers.ttl) > 0);
    assert.match(push.headers.topic, /^[\w-]{32}$/);
    assert.equal(push.headers["content-encoding"], "aes128gcm");
    return push;
  }
  return { origin, statuses, next };
}
