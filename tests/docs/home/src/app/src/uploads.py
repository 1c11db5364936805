import json
import time


def retry_upload(send, attempts=3):
    """Try a failed upload again, waiting longer each time."""
    for attempt in range(attempts):
        if send():
            return True
        time.sleep(2**attempt)
    return False


def load_user_prefs(path):
    with open(path) as file:
        return json.load(file)
