"""The routes of the owner's pages, OAuth and the static files."""

from functools import partial

from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from mailmcp.admin import stdio_agents
from mailmcp.auth.audit import Audit
from mailmcp.auth.limits import Limits
from mailmcp.remote.public import INTERNET, Network
from mailmcp.store.installation import Installation
from mailmcp.web import (
    account,
    activity,
    agents,
    allow_stdio,
    approvals,
    connect,
    consent,
    invitation,
    mail_files,
    mailboxes,
    mailboxes_sign_in,
    message,
    notifications,
    overview,
    rules,
    signature,
    signin,
    snoozed,
    undo,
)
from mailmcp.web.oauth import OAuthEndpoints
from mailmcp.web.pages import Pages
from mailmcp.web.signin import keeping_text


def routes(
    installation: Installation,
    audit: Audit,
    limits: Limits,
    network: Network = INTERNET,
    *,
    for_agents: bool = True,
) -> list[BaseRoute]:
    endpoints = OAuthEndpoints(installation, limits)
    page = Pages(installation, audit, limits).route
    authorize = partial(consent.authorize, network)
    authorization_server = [
        *endpoints.server_routes(),
        page("GET", "/authorize", authorize, open_to_all=True),
        # The first answer holds a code, which works only once.
        page(
            "POST",
            "/authorize",
            authorize,
            if_stale=partial(consent.answer_stale_form, network),
            own_repeats=True,
        ),
    ]
    oauth = [
        *endpoints.resource_routes(),
        *([] if installation.settings.oauth_issuer else authorization_server),
    ]
    return [
        *(oauth if for_agents else []),
        page("GET", "/sign-in", signin.show, open_to_all=True),
        page("POST", "/sign-in", signin.submit, open_to_all=True, if_stale=signin.show_again),
        page("GET", "/first-password", signin.show_first_password, open_to_all=True),
        page("POST", "/first-password", signin.set_first_password, open_to_all=True),
        page("GET", "/invitation", invitation.show, open_to_all=True),
        page("POST", "/invitation", invitation.accept, open_to_all=True, if_stale=invitation.show_again),
        page("GET", "/account", account.show),
        page("POST", "/account", account.save_zone),
        page("POST", "/account/password", account.change_password),
        page("POST", "/sign-out", signin.sign_out),
        page("GET", "/", overview.show),
        page("GET", "/activity", activity.show),
        page("GET", "/activity/reads", activity.show_reads),
        page("GET", "/changes", undo.show_all),
        page("GET", "/changes/{change}", undo.show),
        page("POST", "/changes/{change}", undo.undo),
        page("GET", "/snoozed", snoozed.show),
        page("POST", "/snoozed", snoozed.bring_back),
        page("GET", "/undo", undo.preview),
        page("POST", "/undo", undo.undo_since),
        page("GET", "/rules", rules.show_all),
        page("POST", "/rules", rules.add, if_stale=keeping_text(rules.show_all)),
        page("GET", "/rules/{rule}", rules.show),
        page("POST", "/rules/{rule}", rules.decide),
        page("GET", "/messages/{message}", message.show),
        page("GET", "/messages/{message}/files/{attachment}", mail_files.download),
        page("GET", "/messages/{message}/files/{attachment}/pages", mail_files.show_pages),
        page("GET", "/messages/{message}/files/{attachment}/pages/{number}", mail_files.draw_page),
        page("GET", "/agents", agents.show_all),
        page("GET", "/agents/connect", connect.show_steps),
        page("GET", "/agents/token", connect.show_token_form),
        page("POST", "/agents/token", connect.create_token),
        page("GET", stdio_agents.PATH, allow_stdio.ask),
        page("POST", stdio_agents.PATH, allow_stdio.ask),
        page("POST", "/agents/revoke", agents.revoke),
        page("GET", "/agents/{agent}", agents.show),
        page("GET", "/agents/{agent}/revoke", agents.confirm_revoke),
        page("POST", "/agents/{agent}/name", agents.rename),
        page("POST", "/agents/{agent}/access", agents.set_access),
        page("POST", "/agents/{agent}/pause", agents.pause),
        page("POST", "/agents/{agent}/resume", agents.resume),
        page("POST", "/agents/{agent}/sign-out", agents.end_sign_in),
        page("GET", "/notifications", notifications.show),
        page("POST", "/notifications", notifications.save),
        page("GET", "/mailboxes", mailboxes.show_all),
        page("GET", "/mailboxes/add", mailboxes_sign_in.show_address_form),
        page("POST", "/mailboxes/add", mailboxes_sign_in.add),
        page("GET", mailboxes_sign_in.RETURN_PATH, mailboxes_sign_in.come_back),
        page("GET", "/mailboxes/{mailbox}", mailboxes.show),
        page("POST", "/mailboxes/{mailbox}", mailboxes.save, if_stale=keeping_text(mailboxes.show)),
        page("GET", "/mailboxes/{mailbox}/signature", signature.show),
        page("POST", "/mailboxes/{mailbox}/signature", signature.save),
        page("GET", "/mailboxes/{mailbox}/folders", mailboxes.show_folders),
        page(
            "POST",
            "/mailboxes/{mailbox}/folders",
            mailboxes.save_folders,
            if_stale=keeping_text(mailboxes.show_folders),
        ),
        page("GET", "/mailboxes/{mailbox}/servers", mailboxes_sign_in.show_servers),
        page("POST", "/mailboxes/{mailbox}/servers", mailboxes_sign_in.change_servers),
        page("GET", "/mailboxes/{mailbox}/sync", mailboxes.show_sync),
        page("GET", "/mailboxes/{mailbox}/sign-in", mailboxes_sign_in.show_login_form),
        page("POST", "/mailboxes/{mailbox}/sign-in", mailboxes_sign_in.sign_in_again),
        page("GET", "/mailboxes/{mailbox}/remove", mailboxes.ask_to_remove),
        page("POST", "/mailboxes/{mailbox}/remove", mailboxes.remove),
        page("GET", "/approvals", approvals.show_all),
        page("POST", "/approvals", approvals.decide_ticked, if_stale=keeping_text(approvals.show_all)),
        page("GET", "/approvals/{draft}", approvals.show),
        page("POST", "/approvals/{draft}", approvals.decide, if_stale=keeping_text(approvals.show)),
        page("GET", "/approvals/{draft}/edit", approvals.show_editor),
        page(
            "POST",
            "/approvals/{draft}/edit",
            approvals.edit_and_send,
            if_stale=keeping_text(approvals.show_editor),
            long_text=True,
        ),
        page("GET", "/approvals/{draft}/files/{part}", mail_files.download),
        page("GET", "/approvals/{draft}/files/{part}/pages", mail_files.show_pages),
        page("GET", "/approvals/{draft}/files/{part}/pages/{number}", mail_files.draw_page),
        page("GET", "/approvals/{draft}/styled", mail_files.show_styled),
        Mount("/static", StaticFiles(packages=[("mailmcp.web", "static")])),
    ]
