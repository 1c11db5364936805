"""Extensions. They build on the core, which never imports them."""
