// For a page that answers a form. Back or a reload would end at the browser's "Confirm form resubmission",
// and with this they show the page that held the form.
const { back } = document.currentScript.dataset;

document.addEventListener("DOMContentLoaded", () => {
  // An edited mail that came back with a fault is only here, and only posting it again would show it again.
  if (document.querySelector("form [name=body]")) return;
  for (const form of document.querySelectorAll("form:not([action])")) form.setAttribute("action", location.href);
  history.replaceState(null, "", back);

  // keep.js then fills that form in.
  const typed = [...document.querySelectorAll("#again [data-typed]")].map(({ name, value }) => [name, value]);
  if (typed.length) sessionStorage.setItem(location.pathname, JSON.stringify(Object.fromEntries(typed)));

  // Once other servers are typed, the password must not go to the ones that are still shown.
  document.querySelector("#servers")?.addEventListener("input", ({ currentTarget }) => {
    for (const button of document.querySelectorAll("form:not(#servers) button.primary")) button.disabled = true;
    currentTarget.querySelector("button").classList.add("primary");
  });
});
