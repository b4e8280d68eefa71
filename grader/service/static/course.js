
// Conveniences for the pages that run the course. Every form also works without them.
(() => {
  // Behind a proxy, only the browser knows the address that new links must have.
  addEventListener("submit", ({ target }) => {
    const address = target.querySelector("[name=address]");
    if (address) address.value = new URL(address.dataset.root, location.href).href;
  });
  addEventListener("click", async ({ target }) => {
    if (!target.dataset?.copied) return;
    getSelection().selectAllChildren(document.getElementById("link"));
    await navigator.clipboard?.writeText(getSelection().toString()).then(
      () => (target.textContent = target.dataset.copied),
      () => {}, // The link is selected, so it can still be copied by hand.
    );
  });
})();
