"""`perdure ui`."""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace

import perdure
from perdure._base.location import store_folder
from perdure._base.platform import IS_MACOS
from perdure._cli import output
from perdure._daemon import lifecycle
from perdure._daemon.client import Unreachable
from perdure._server import sign_in

# If the browser was not running yet, its launcher may not exit until the browser does.
_LAUNCH_SECONDS = 3.0
_OPEN = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"


def ui_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--no-browser", action="store_true", help="print the link instead of opening it")
    parser.epilog = f"""\
The link signs in one browser, once, within {sign_in.CODE_SECONDS // 60} minutes.

examples:
  perdure ui
  perdure ui --no-browser"""


def ui_command(arguments: Namespace) -> None:
    folder = store_folder(arguments.store)
    perdure.open(folder).close()  # Report a problem with the store here, and not only in the log.
    lifecycle.start(folder, wait=True, force=True)
    if (daemon := lifecycle.find_daemon(folder)) is None:
        raise Unreachable("The daemon was stopped meanwhile. Run `perdure ui` again.")
    link = f"{daemon['url']}/#code={sign_in.new_code(folder)}"
    if arguments.json:
        output.json({"url": link, "expires_in": sign_in.CODE_SECONDS})
    elif not arguments.no_browser and _open_browser(link):
        output.say(f"Opened {daemon['url']} in your browser.")
    else:
        output.say(link)
        output.note(f"Open this link within {sign_in.CODE_SECONDS // 60} minutes. It works once.")


def _open_browser(link: str) -> bool:
    """Without a display Python would start a text browser, which runs no scripts."""
    if not IS_MACOS and not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    launcher = subprocess.Popen(
        [sys.executable, "-I", "-c", _OPEN, link],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"TERM": ""},
        start_new_session=True,
    )
    try:
        return launcher.wait(_LAUNCH_SECONDS) == 0
    except subprocess.TimeoutExpired:
        return True
