// What the widget and the report share: showing a view, keeping its place, and jumping to a step.
function jump(root, target) {
  const scroll = root.querySelector(".rl-scroll");
  if (!scroll || !target) return;
  const top = target.getBoundingClientRect().top - scroll.getBoundingClientRect().top;
  scroll.scrollTop += top - scroll.querySelector("thead").offsetHeight - 6;
}

function showView(root, html) {
  const before = root.querySelector(".rl-scroll");
  const open = new Set([...root.querySelectorAll("details[open]")].map((one) => one.dataset.fold));
  const [task, place] = [before?.dataset.task, before?.scrollTop];
  root.innerHTML = html;
  const scroll = root.querySelector(".rl-scroll");
  if (!scroll) return;
  if (scroll.dataset.task === task) {
    for (const one of root.querySelectorAll("details")) one.open = open.has(one.dataset.fold);
    scroll.scrollTop = place;
    return;
  }
  // A widget is made before it is on the page, and has no size until then.
  const shown = new ResizeObserver(() => {
    if (!scroll.clientHeight) return;
    shown.disconnect();
    jump(root, (root.querySelector(".rl-start") ?? root.querySelector(".rl-blamed"))?.closest("tr"));
  });
  shown.observe(scroll);
}

function followStrip(root) {
  root.addEventListener("click", ({ target }) => {
    const step = target.closest("[data-jump]");
    if (step) jump(root, root.querySelector(`[data-step="${step.dataset.jump}"]`).closest("tr"));
  });
}
