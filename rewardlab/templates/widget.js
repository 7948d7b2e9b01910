export default {
  render({ model, el }) {
    const draw = () => showView(el, model.get("value"));
    followStrip(el);
    // Otherwise JupyterLab takes the keys pressed in a list for its own shortcuts.
    const keepKeys = ({ target }) => target.matches(".rl-explorer select") && target.setAttribute("data-lm-suppress-shortcuts", "true");
    document.addEventListener("focusin", keepKeys);
    el.addEventListener("click", ({ target }) => {
      const button = target.closest("button[data-label]");
      if (button) model.send({ step: button.closest("[data-step]").dataset.step, label: Number(button.dataset.label) });
    });
    model.on("change:value", draw);
    draw();
    return () => document.removeEventListener("focusin", keepKeys);
  },
};
