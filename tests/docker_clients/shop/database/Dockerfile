# Stands in for the `postgres` image: it takes the same variables, and starts as root.
FROM debian
ENV PGDATA=/var/lib/postgresql/data PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin
RUN install -d -m 700 -o postgres -g postgres $PGDATA /run/postgresql
VOLUME $PGDATA
COPY start /start
EXPOSE 5432
STOPSIGNAL SIGINT
ENTRYPOINT ["setpriv", "--reuid=postgres", "--regid=postgres", "--init-groups", "sh", "/start"]
