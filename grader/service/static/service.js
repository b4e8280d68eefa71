
// Conveniences for the service's pages. Every form also works without them.
(() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

  function joinByLink(form) {
    const take = () => {
      if (location.hash.length < 2) return;
      form.elements.link.value = location.hash;
      history.replaceState(null, "", location.pathname + location.search);
      form.submit();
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
      const size = [...input.files].reduce((sum, file) => sum + file.size, 0);
      const isTooLarge = size > Number(input.dataset.limit);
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
      input.dispatchEvent(new Event("change"));
    });
  }

  async function awaitResult(notice) {
    for (let pause = 100; ; pause = Math.min(pause * 1.3, 3000)) {
      await sleep(pause);
      try {
        const answer = await fetch(notice.dataset.await);
        const isDone = answer.status === 401 || (await answer.json()).state === "done";
        if (isDone && !document.querySelector("form[aria-busy]")) break; // A reload would stop it.
      } catch {
        // The service may be restarting. The upload is safe, so keep asking.
      }
    }
    location.reload();
  }

  // A file's button and name, in the page's language instead of the browser's.
  function translateFileButton(input) {
    const { chooseFile, noFile } = document.body.dataset;
    const shown = element("span", { className: "file", ariaHidden: "true" });
    const show = () => {
      const name = [...input.files].map((file) => file.name).join(", ") || noFile;
      shown.replaceChildren(element("span", { textContent: chooseFile }), name);
    };
    input.addEventListener("change", show);
    addEventListener("pageshow", show);
    input.after(shown);
    show();
  }

  // What was typed into a form outlives Back, a reload and a change of language, in this tab.
  // Hidden fields tell forms apart. Those marked data-in-draft say what the draft was based on.
  const TYPED = "textarea, select, input:not([type=hidden], [type=password], [type=file])";
  const stateOf = (field) => (field.matches("[type=checkbox], [type=radio]") ? "checked" : "value");

  function keepDraft(form) {
    const fields = all(`[name]:is(${TYPED}, [data-in-draft])`, form);
    const about = all("[type=hidden]:not([name=form_key], [data-in-draft])", form);
    const person = document.querySelector(".me")?.dataset.id;
    const action = form.getAttribute("action").split("../").pop();
    const key = JSON.stringify([person, action, about.map((field) => field.value)]);
    const idOf = (field) => field.name + (stateOf(field) === "value" ? "" : `=${field.value}`);
    const read = () => Object.fromEntries(fields.map((each) => [idOf(each), each[stateOf(each)]]));
    const fresh = JSON.stringify(read());
    const isUnsaved = "unsaved" in form.dataset;
    form.isEdited = () => JSON.stringify(read()) !== fresh;
    const keep = () => {
      if (form.isEdited() || isUnsaved) sessionStorage.setItem(key, JSON.stringify(read()));
      else sessionStorage.removeItem(key);
    };
    form.addEventListener("input", keep);
    form.addEventListener("submit", () => sessionStorage.setItem("sent", key));
    if (isUnsaved && !isSwapped) return keep(); // The server has sent the draft back.
    const draft = JSON.parse(sessionStorage.getItem(key)) ?? {};
    for (const each of fields) each[stateOf(each)] = draft[idOf(each)] ?? each[stateOf(each)];
    if (form.isEdited()) pointOutDraft(form, key);
  }

  function pointOutDraft(form, key) {
    const { draftKept, discardDraft } = document.body.dataset;
    const notice = element("p", { className: "mistake draft", textContent: `${draftKept} ` });
    notice.append(element("a", { href: "", textContent: discardDraft }));
    notice.lastChild.addEventListener("click", (event) => {
      event.preventDefault();
      sessionStorage.removeItem(key);
      location.reload();
    });
    form.prepend(notice);
    form.closest("details")?.setAttribute("open", "");
  }

  function dropSentDraft() {
    const [visit] = performance.getEntriesByType("navigation");
    const wasTaken = visit?.type === "navigate" && !("refusal" in document.body.dataset);
    if (wasTaken) sessionStorage.removeItem(sessionStorage.getItem("sent"));
    sessionStorage.removeItem("sent");
  }

  // Loading another page would lose a chosen file, or the answer to a form, which cannot be asked
  // for again and so holds its own translation. Then the page is translated in place.
  function swapLanguage(link) {
    link.addEventListener("click", async (event) => {
      const chosen = all("[type=file]").map((input) => input.files);
      if (!link.dataset.page && !chosen.some((files) => files.length)) return;
      event.preventDefault();
      const fetched = await fetch(link.href).catch(() => null); // It also sets the cookie.
      const html = link.dataset.page ?? (await fetched?.text());
      if (!html) return;
      const page = new DOMParser().parseFromString(html, "text/html");
      if (link.dataset.page) [page.getElementById("language").dataset.page, asServed] = [asServed, html];
      else history.replaceState(null, "", link.href);
      document.documentElement.lang = link.lang;
      document.title = page.title;
      document.body.replaceWith(page.body);
      all("[type=file]").forEach((input, index) => (input.files = chosen[index]));
      isSwapped = true;
      start();
      document.dispatchEvent(new Event("swapped"));
    });
  }

  function helpToMark(form) {
    const { score, comment } = form.elements;
    const addUp = ({ target }) => {
      if (target.name !== "criteria") return;
      const met = all("[name=criteria]:checked", form).map((box) => Number(box.dataset.points));
      score.value = Math.round(100 * met.reduce((sum, points) => sum + points, 0)) / 100;
    };
    form.addEventListener("input", addUp, { capture: true }); // Before the draft is kept.
    form.addEventListener("click", (event) => {
      const { comment: line, then } = event.target.closest("a, button")?.dataset ?? {};
      if (line) {
        const lines = comment.value.split("\n").filter((each) => each.trim());
        const others = lines.filter((each) => each.trim() !== line);
        comment.value = (others.length < lines.length ? others : [...lines, line]).join("\n");
        comment.dispatchEvent(new Event("input", { bubbles: true }));
      } else if (then !== undefined && form.isEdited()) {
        event.preventDefault();
        form.requestSubmit(Object.assign(form.elements.then, { value: then }));
      }
    });
    // A comment that is clicked leaves the focus where it was, so that Enter still saves.
    form.querySelector(".comments")?.addEventListener("mousedown", (event) => event.preventDefault());
    // On a phone, focus would bring up the keyboard over the answer.
    const first = form.querySelector("[name=criteria], [name=score]");
    if (!matchMedia("(pointer: coarse)").matches) first.focus({ preventScroll: true });
    if (first === score) score.select();
  }

  // Keys go by their place on the keyboard, so they also work while it types Hangul.
  function pressKey(event) {
    const { target } = event;
    const code = event.code.replace(/^Numpad(?=\d)/, "Digit").replace("NumpadEnter", "Enter");
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const control = document.querySelector(`[data-key="${event.shiftKey ? "Shift" : ""}${code}"]`);
    if (code === "Escape" && target.closest("#marking")) target.blur();
    if (!control || event.repeat || event.isComposing) return;
    const isForField = target.matches("textarea") || (target.name === "score" && /^\d$/.test(event.key));
    const isForTarget = isForField || (code === "Enter" && target.matches("a, button, summary"));
    if (hasModifier ? code !== "Enter" : isForTarget) return;
    event.preventDefault();
    if (control.name === "score") control.select();
    if (control.name === "comment") control.setSelectionRange(control.value.length, control.value.length);
    if (control.matches("[name=score], textarea")) control.focus();
    else control.click();
  }

  function scrollToAnswer(pane) {
    const names = pane.dataset.names.split(" ").filter(Boolean);
    const defines = (line) => names.includes(line.textContent.match(/^(?:def |class )?\s*(\w+)/)?.[1]);
    const opening = document.getElementById("answer")?.textContent.trim().slice(0, 40);
    const line =
      all(".source li", pane).findLast(defines) ??
      all(".source li, .prose", pane).find((each) => opening && each.textContent.includes(opening));
    if (line) pane.scrollTop = line.offsetTop - pane.clientHeight / 2;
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

  // Behind a proxy, only the browser knows the address that new links must have.
  const tellAddress = (field) => (field.value = new URL(field.dataset.root, location.href).href);

  function offerCopy(button) {
    button.addEventListener("click", async () => {
      getSelection().selectAllChildren(document.getElementById("link"));
      await navigator.clipboard?.writeText(getSelection().toString()).then(
        () => (button.textContent = button.dataset.copied),
        () => {}, // The link is selected, so it can still be copied by hand.
      );
    });
  }

  function offerBack(link) {
    link.hidden = history.length < 2;
    link.addEventListener("click", (event) => {
      event.preventDefault();
      history.back();
    });
  }

  function start() {
    all("#join").forEach(joinByLink);
    all("main form[method=post]").forEach(sendOnce);
    all(".drop").forEach(takeDrops);
    all("[type=file]").forEach(translateFileButton);
    all("[data-await]").forEach(awaitResult);
    all("[name=address]").forEach(tellAddress);
    all("[data-copied]").forEach(offerCopy);
    all("main form[method=post]").forEach(keepDraft);
    all("#leave").forEach((form) => form.addEventListener("submit", () => sessionStorage.clear()));
    all("#language").forEach(swapLanguage);
    all("#marking").forEach(helpToMark);
    all(".desk .code").forEach(scrollToAnswer);
    all("#live").forEach(followClass);
    all("[data-back]").forEach(offerBack);
  }

  let isSwapped = false;
  let asServed = document.querySelector("#language[data-page]") && document.documentElement.outerHTML;
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `grader_zone=${zone}; path=/; max-age=31536000; samesite=lax`;
  addEventListener("keydown", pressKey);
  dropSentDraft();
  start();
})();
