/** Centre the selected shape, or else the first predicted one, if it lies outside its figure's visible area. */
export function scrollToSelectedShape() {
  const shape = document.querySelector(".figure .selected") ?? document.querySelector(".figure a.predicted");
  if (!shape) return;
  const viewport = shape.closest(".scroll");
  const [inner, outer] = [shape, viewport].map((element) => element.getBoundingClientRect());
  if (inner.left < outer.left || inner.right > outer.right || inner.top < outer.top || inner.bottom > outer.bottom) {
    viewport.scrollBy(inner.x - outer.x + (inner.width - outer.width) / 2, inner.y - outer.y + (inner.height - outer.height) / 2);
  }
}

scrollToSelectedShape();
