export default {
  render({ model, el }) {
    const draw = () => showView(el, model.get("value"));
    followStrip(el);
    el.addEventListener("click", ({ target }) => {
      const button = target.closest("button[data-label]");
      if (button) model.send({ step: button.closest("[data-step]").dataset.step, label: Number(button.dataset.label) });
    });
    model.on("change:value", draw);
    draw();
  },
};
