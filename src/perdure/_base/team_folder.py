from perdure._base.location import Server as Server
from perdure._base.location import accept as accept
from perdure._base.location import machine_name as machine_name
from perdure._base.location import remembered as remembered
from perdure._base.location import servers as servers
