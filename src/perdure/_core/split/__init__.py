"""One `Storage` over the two halves of a team's store: the server, and a private store on this machine.

A read covers both. A transaction belongs to one half, which `placement` chooses. Nothing that the private
half holds is sent to the server, not even as a query's parameter.
"""
