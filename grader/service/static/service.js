
// Conveniences for the service's pages. Every form also works without them.
(() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

  function joinByLink(form) {
    const take = () => {
      if (location.hash.length < 2) return;
      form.elements.link.value = location.hash;
      history.replaceState(null, "", location.pathname + location.search);
      // Somebody else's link must not switch accounts unnoticed.
      if (!("askFirst" in form.dataset)) form.submit();
    };
    addEventListener("hashchange", take);
    take();
  }

  function sendOnce(form) {
    form.addEventListener("submit", (event) => {
      if (form.ariaBusy) event.preventDefault();
      form.ariaBusy = "true";
      setTimeout(() => (form.ariaBusy = null), 10000); // The sending may have been stopped.
    });
    addEventListener("pageshow", () => (form.ariaBusy = null));
  }

  function takeDrops(zone) {
    const input = zone.querySelector("input");
    const check = () => {
      const isTooLarge = input.files[0]?.size > Number(input.dataset.limit);
      input.setCustomValidity(isTooLarge ? input.dataset.tooLarge : "");
      if (isTooLarge) input.reportValidity();
    };
    input.addEventListener("change", check);
    // The whole page takes the file: a near miss would otherwise open it in the browser.
    addEventListener("dragover", (event) => {
      event.preventDefault();
      zone.classList.add("over");
    });
    addEventListener("dragleave", () => zone.classList.remove("over"));
    addEventListener("drop", (event) => {
      event.preventDefault();
      zone.classList.remove("over");
      if (event.dataTransfer.files.length) input.files = event.dataTransfer.files;
      check();
    });
  }

  async function awaitResult(notice) {
    for (let pause = 100; ; pause = Math.min(pause * 1.3, 3000)) {
      await sleep(pause);
      try {
        const answer = await fetch(notice.dataset.await);
        if (answer.status === 401 || (await answer.json()).state === "done") break;
      } catch {
        // The service may be restarting. The upload is safe, so keep asking.
      }
    }
    location.reload();
  }

  function helpToMark(form) {
    const { score, comment } = form.elements;
    form.addEventListener("change", ({ target }) => {
      if (target.name !== "criteria") return;
      const met = all("[name=criteria]:checked", form).map((box) => Number(box.dataset.points));
      score.value = Math.round(100 * met.reduce((sum, points) => sum + points, 0)) / 100;
    });
    form.addEventListener("click", ({ target }) => {
      if (!target.dataset.comment) return;
      comment.value = `${comment.value.trim()}\n${target.dataset.comment}`.trim();
      comment.focus();
    });
    form.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
    });
  }

  // The list of students stays in place, and with it the sort, the search and the focus.
  function showClass(fresh) {
    const overview = document.querySelector(".overview");
    const students = overview.querySelector("#students");
    const topic = (details) => details.firstElementChild.textContent.replace(/\d+/g, "");
    const opened = new Set(all("details[open]", overview).map(topic));
    const scrolled = all(".groups", overview).map((list) => [list.parentNode.id, list.scrollTop]);
    const parts = [...fresh.querySelector(".overview").children];
    const place = parts.findIndex((part) => part.id === "students");
    [...overview.children].forEach((part) => part === students || part.remove());
    students.before(...parts.slice(0, place));
    students.after(...parts.slice(place + 1));
    students.dispatchEvent(new CustomEvent("rows", { detail: all("tbody tr", parts[place]) }));
    all("details", overview).forEach((details) => (details.open = opened.has(topic(details))));
    for (const [id, top] of scrolled) overview.querySelector(`#${id} .groups`)?.scrollTo(0, top);
  }

  async function followClass(live) {
    for (;;) {
      await sleep(2000);
      if (document.hidden || !getSelection().isCollapsed) continue;
      const answer = await fetch(`?unless=${live.dataset.version}`).catch(() => null);
      document.getElementById("offline").hidden = Boolean(answer?.ok);
      if (answer?.status !== 200) continue;
      const html = await answer.text().catch(() => "");
      if (!html) continue;
      const fresh = new DOMParser().parseFromString(html, "text/html");
      const news = fresh.getElementById("live");
      if (news?.dataset.shape !== live.dataset.shape) return location.reload();
      live.replaceWith(news);
      live = news;
      showClass(fresh);
    }
  }

  function offerBack(link) {
    link.hidden = history.length < 2;
    link.addEventListener("click", (event) => {
      event.preventDefault();
      history.back();
    });
  }

  all("#join").forEach(joinByLink);
  all("[data-once]").forEach(sendOnce);
  all(".drop").forEach(takeDrops);
  all("[data-await]").forEach(awaitResult);
  all("#marking").forEach(helpToMark);
  all("#live").forEach(followClass);
  all("[data-back]").forEach(offerBack);
})();
