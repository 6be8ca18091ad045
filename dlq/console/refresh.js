"use strict";
// Keeps the page fresh without touching what its reader is working on, and lets a form be sent once.
addEventListener("DOMContentLoaded", () => {
  const main = document.querySelector("main"), stale = document.getElementById("stale");
  const sent = new WeakMap([...main.children].map(part => [part, part.outerHTML]));
  let seconds = Number(main.dataset.refresh), timer, loading = false, pressedAt = 0;

  const edited = field => field.type == "checkbox" ? field.checked != field.defaultChecked
    : field.options ? field.selectedIndex != Math.max(0, [...field.options].findIndex(option => option.defaultSelected))
    : field.value != field.defaultValue;
  const inUse = part => [...part.querySelectorAll("input:not([type=hidden]), select")]
    .some(field => edited(field) || field == document.activeElement && field.type != "checkbox")
    || !getSelection().isCollapsed && getSelection().containsNode(part, true);

  const idOf = part => part.getAttribute("id"); // a form's property id is its field of that name

  // A control that is replaced is found again as the nth of those that do the same.
  const purpose = control => [
    control.tagName, control.getAttribute("href"), control.getAttribute("name"), control.getAttribute("value"), control.closest("details")?.id,
    control.closest("form")?.getAttribute("id"),
  ].join(" ");
  const alike = wanted => [...main.querySelectorAll("a, button, input, select, summary")].filter(control => purpose(control) == wanted);
  function rememberFocus() {
    const wanted = purpose(document.activeElement), nth = alike(wanted).indexOf(document.activeElement);
    return () => {
      if (nth < 0 || document.activeElement != document.body) return;
      const controls = alike(wanted);
      (controls[nth] ?? controls.at(-1))?.focus({preventScroll: true});
    };
  }

  // Parts are matched by id. One that is in use or unchanged stays in the document, and so keeps its focus.
  function show(page) {
    const fresh = page.querySelector("main"), restoreFocus = rememberFocus();
    const opened = new Map([...main.querySelectorAll("details[id]")].map(details => [details.id, details.open]));
    const kept = new Map();
    for (const part of [...main.children]) {
      const changed = sent.get(part) != page.getElementById(idOf(part))?.outerHTML;
      if (idOf(part) && (!changed || inUse(part))) {
        part.classList.toggle("kept", changed);
        kept.set(idOf(part), part);
      } else part.remove();
    }
    let last;
    for (const part of [...fresh.children]) {
      if (!kept.has(idOf(part))) {
        sent.set(part, part.outerHTML);
        for (const details of part.querySelectorAll("details[id]")) details.open = opened.get(details.id) ?? details.open;
        last ? last.after(part) : main.prepend(part);
      }
      last = kept.get(idOf(part)) ?? part;
    }
    restoreFocus();
    document.title = page.title;
    for (const selector of ["footer", "link[rel=icon]"]) document.querySelector(selector).replaceWith(page.querySelector(selector));
    seconds = Number(fresh.dataset.refresh);
  }

  async function refresh() {
    if (loading || !seconds) return;
    loading = true;
    try {
      const response = await fetch(location.href, {signal: AbortSignal.timeout(90_000)});
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      // A proxy's error or a login page is not ours.
      stale.hidden = page.querySelector("main[data-refresh]") != null;
      // Replacing a link between the press and the release would lose the click.
      if (stale.hidden && Date.now() - pressedAt > 500) show(page);
    } catch {
      stale.hidden = false;
    }
    loading = false;
    schedule();
  }
  function schedule() {
    clearTimeout(timer);
    if (seconds) timer = setTimeout(refresh, 1000 * (document.hidden ? Math.max(60, seconds) : seconds));
  }
  schedule();
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  addEventListener("pointerdown", () => pressedAt = Date.now());

  addEventListener("change", ({target}) => {
    if (target.matches("th input")) for (const box of target.closest("table").querySelectorAll("td input")) box.checked = target.checked;
  });
  addEventListener("submit", event => {
    const form = event.target;
    if (form.method != "post") return;
    if (form.ariaBusy) event.preventDefault();
    form.ariaBusy = "true";
  });
  const release = () => [...document.forms].forEach(form => form.ariaBusy = null);
  addEventListener("pageshow", release); // after Back
  addEventListener("input", release); // after Stop
});
