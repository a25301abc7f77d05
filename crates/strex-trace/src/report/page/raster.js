// Paints the blocks of the address map.

/** The colour of the blocks that are drawn together. */
const MERGED = [140, 152, 170];

/**
 * Paints rectangles with exact coverage, in time that is linear in their number plus the pixels,
 * however thin or large they are: each adds its colour at its four corners, and a running sum over
 * both axes fills the insides. A canvas would lose the blocks that are thinner than a pixel.
 */
class Raster {
  constructor(width, height) {
    Object.assign(this, { width, height, row: (width + 2) * 4 });
    this.sums = new Float64Array(this.row * (height + 2));
    this.image = new ImageData(width, height);
  }

  add(t0, t1, low, high, rgb, weight) {
    if (t1 <= view.t0 || t0 >= view.t1 || high <= view.a0 || low >= view.a1) return;
    const [sx, sy] = [this.width / (view.t1 - view.t0), this.height / (view.a1 - view.a0)];
    const x0 = Math.max((t0 - view.t0) * sx, 0);
    const y0 = Math.max((view.a1 - high) * sy, 0);
    let x1 = Math.min((t1 - view.t0) * sx, this.width);
    let y1 = Math.min((view.a1 - low) * sy, this.height);
    // A seam shows where one large block ends and the next begins.
    if (rgb !== MERGED && x1 - x0 > 6 && y1 - y0 > 4) [x1, y1] = [x1 - 0.6, y1 - 0.6];
    this.corner(x0, y0, rgb, weight);
    this.corner(x1, y0, rgb, -weight);
    this.corner(x0, y1, rgb, -weight);
    this.corner(x1, y1, rgb, weight);
  }

  corner(x, y, rgb, weight) {
    const at = (y | 0) * this.row + (x | 0) * 4;
    const right = x - (x | 0);
    const below = (y - (y | 0)) * weight;
    this.cell(at, rgb, (1 - right) * (weight - below));
    this.cell(at + 4, rgb, right * (weight - below));
    this.cell(at + this.row, rgb, (1 - right) * below);
    this.cell(at + this.row + 4, rgb, right * below);
  }

  cell(at, rgb, weight) {
    const sums = this.sums;
    sums[at] += rgb[0] * weight;
    sums[at + 1] += rgb[1] * weight;
    sums[at + 2] += rgb[2] * weight;
    sums[at + 3] += weight;
  }

  /** Returns the picture, and starts the next. */
  finish() {
    const { sums, row, width, height } = this;
    const [pixels, above] = [this.image.data, new Float64Array(row)];
    for (let y = 0, out = 0; y < height; y++) {
      let r = 0, g = 0, b = 0, a = 0;
      for (let x = 0, at = y * row; x < width * 4; x += 4, at += 4, out += 4) {
        const cover = (a += above[x + 3] += sums[at + 3]);
        const scale = cover > 1e-4 ? 1 / cover : 0;
        pixels[out] = (r += above[x] += sums[at]) * scale;
        pixels[out + 1] = (g += above[x + 1] += sums[at + 1]) * scale;
        pixels[out + 2] = (b += above[x + 2] += sums[at + 2]) * scale;
        // The root keeps a brief spike visible.
        pixels[out + 3] = scale && Math.sqrt(cover) * 255;
      }
    }
    sums.fill(0);
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    canvas.getContext("2d").putImageData(this.image, 0, 0);
    return canvas;
  }
}
