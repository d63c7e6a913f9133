/** Draws the frames that `codec.rs` makes, which has their format. */
import { byId } from "./dom.js";
import { connect, on, send } from "./connection.js";

const PLAIN = 0;
const REPLAY = 2;
const BLACK = 0xff000000;

class Surface {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {number} width
   * @param {number} height
   */
  constructor(canvas, width, height) {
    Object.assign(canvas, { width, height });
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
    this.image = new ImageData(width, height);
    this.pixels = new Uint32Array(this.image.data.buffer).fill(BLACK);
  }

  /** @param {Uint8Array<ArrayBuffer>} bytes */
  async draw(bytes) {
    const { pixels, image } = this;
    const stride = image.width;
    const drawn = [];
    let at = 0;
    const number = () => {
      for (let value = 0, shift = 0; ; shift += 7) {
        value |= (bytes[at] & 0x7f) << shift;
        if (!(bytes[at++] > 0x7f)) return value;
      }
    };
    while (at < bytes.length) {
      const kind = number();
      const x = number();
      const y = number();
      const width = number();
      const height = number();
      drawn.push([x, y, width, height]);
      if (kind === 0) {
        const from = number();
        for (let step = 0; step < height; step++) {
          const row = from > y ? step : height - 1 - step;
          pixels.copyWithin((y + row) * stride + x, (from + row) * stride + x, (from + row) * stride + x + width);
        }
      } else if (kind === 1) {
        for (let row = y, column = 0, colour = BLACK; row < y + height && at < bytes.length; ) {
          const run = number();
          // A run goes on from row to row.
          for (let left = run >> 2; left > 0; ) {
            const start = row * stride + x + column;
            const count = Math.min(left, width - column);
            if ((run & 3) === 1) pixels.fill(colour, start, start + count);
            else if ((run & 3) === 3) pixels.copyWithin(start, start - stride, start - stride + count);
            else if ((run & 3) === 2) {
              for (let index = start; index < start + count; index++, at += 3) pixels[index] = colour = BLACK | bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16);
            }
            left -= count;
            if ((column += count) === width) (column = 0), row++;
          }
        }
      } else {
        const length = number();
        const photo = await decoded(bytes.subarray(at, (at += length)));
        for (let row = 0; row < height; row++) pixels.set(photo.subarray(row * width, (row + 1) * width), (y + row) * stride + x);
      }
    }
    for (const [x, y, width, height] of drawn) this.context.putImageData(image, 0, 0, x, y, width, height);
  }
}

/** @param {Uint8Array<ArrayBuffer>} jpeg */
async function decoded(jpeg) {
  const bitmap = await createImageBitmap(new Blob([jpeg], { type: "image/jpeg" }));
  const { width, height } = bitmap;
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true }));
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return new Uint32Array(context.getImageData(0, 0, width, height).data.buffer);
}

/** @param {Uint8Array<ArrayBuffer>} bytes */
async function inflated(bytes) {
  const stream = new DecompressionStream("deflate-raw");
  const writer = stream.writable.getWriter();
  const [whole] = await Promise.all([new Response(stream.readable).arrayBuffer(), writer.write(bytes), writer.close()]);
  return new Uint8Array(whole);
}

/** @type {Surface | undefined} */
let live;
/** Frames are drawn in the order that they came, though some have to be waited for. */
let queue = Promise.resolve();
/** @param {() => unknown} work */
const enqueue = (work) => void (queue = queue.then(work).then(() => {}, () => connect()));

on("screen", ({ width, height }) => enqueue(() => (live = new Surface(byId("screen"), width, height))));
on("frame", ({ bytes }) =>
  enqueue(async () => {
    if (!live) return;
    const steps = bytes[0] === PLAIN ? bytes.subarray(1) : await inflated(bytes.subarray(1));
    if (bytes[0] === REPLAY) {
      await new Surface(byId("replay"), live.image.width, live.image.height).draw(steps);
      return void (byId("replay").hidden = byId("past").hidden);
    }
    await live.draw(steps);
    // A page in the background takes no more frames until it is looked at.
    if (document.hidden) document.addEventListener("visibilitychange", () => send({ type: "ack" }), { once: true });
    else send({ type: "ack" });
  }),
);
